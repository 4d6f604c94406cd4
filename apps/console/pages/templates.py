"""Templates, their versions and their builds."""

from typing import Any

from django.db.models import Q
from django.http import HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.console.base import Context, Deletion, FormView
from apps.console.display_names import choices
from apps.console.forms import rows
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import (
    Choice,
    Code,
    Command,
    Duration,
    Lines,
    Number,
    Pairs,
    Structure,
    Switch,
    Text,
    Upload,
    Words,
)
from apps.console.forms.sandbox import LIMITS, REQUESTS, Sized
from apps.console.listing import ListPage
from apps.console.pages.apply import EditManifest
from apps.kinds import writing
from apps.nodes.models import Node
from apps.sandboxes.actions import pools, templates
from apps.sandboxes.models import Template, TemplateVersion
from apps.sandboxes.template_serializers import TemplateSerializer
from cubespec import export
from cubespec.probes import Probe
from cubespec.templates import NewTemplate, PoolBounds

SHOWN_NODES = 20


def _state(template: Template) -> str:
    return next((it.state for it in reversed(list(template.versions.all()))), "NotBuilt")


class Templates(ListPage):
    template, section, kinds = "console/templates.html", "templates", ("template", "templateversion")

    def context(self) -> Context:
        found = self.visible(Template).filter(name__icontains=self.asked("q"))
        if project := self.asked("project"):
            found = found.filter(Q(project=None) | Q(project__name=project))
        page = self.sliced(found.prefetch_related("versions"))
        return super().context() | {"page": page, "templates": [(it, _state(it)) for it in page]}


class TemplatePage(ListPage):
    model, template, section = Template, "console/template.html", "templates"
    kinds = ("template", "templateversion", "node")

    def context(self) -> Context:
        template: Template = self.row
        versions = list(template.versions.reverse())
        shown = next(
            (it for it in versions if str(it.number) == self.asked("version")),
            versions[0] if versions else None,
        )
        holders = (
            Node.objects.filter(snapshots__icontains=shown.key)
            if shown and shown.key
            else Node.objects.none()
        )
        where = f"project={template.project}" if template.project else "shared=true"
        return {
            "template": template,
            "state": versions[0].state if versions else "NotBuilt",
            "may_change": template.project_id in self.actor.writable
            if template.project
            else self.actor.is_operator,
            "versions": versions,
            "current": template.current,
            "tags": template.tagged(),
            "recipe": {name: it for name, it in template.recipe.items() if name != "dockerfile"},
            "shown": shown,
            "is_usable": not versions or any(it.state != TemplateVersion.State.FAILED for it in versions),
            "empty_log": _("This version needed no building.")
            if shown and shown.is_ready
            else _("Nothing has been written yet."),
            "log_url": shown
            and f"{reverse('api:template-log', args=[template.name, shown.number])}?follow=true&{where}",
            "on_nodes": [
                (name, it)
                for name, snapshots in holders.values_list("name", "snapshots")[:SHOWN_NODES]
                for it in snapshots
                if shown and it["key"] == shown.key
            ],
        }


class TemplateForm(Sized):
    name = Text(_("Name"), required=True)
    project = project_field()
    description = Text(_("Description"))
    shared = Switch(_("Shared with every project"))
    parent = Text(_("From a template"), example="base")
    image = Text(_("Or an image"), example="python:3.12-slim")
    archive = Upload(_("Or an image's archive"), _("From docker save, or in the OCI format."))
    dockerfile = Code(_("Or a Dockerfile"), example="FROM python:3.12-slim", lines=8)
    context = Upload(_("Its context"), _("A tar archive of the files that it copies."))
    build_args = Pairs(_("Build arguments"), example="VERSION=1.0")
    secrets = Pairs(
        _("Secrets"), _("For each id that a RUN step mounts: NAME or NAME/KEY."), example="npmrc=npm"
    )
    target = Text(_("Stage to build"), _("Blank for the last."))
    packages = Words(_("System packages"), example="jq ripgrep")
    python_packages = Words(_("Python packages"), example="pandas matplotlib")
    commands = Lines(_("Commands"), _("One on each line. They run as root."))
    files = rows.Files(_("Files"))  # type: ignore[assignment]
    env = Pairs(_("Environment"), example="MODE=fast")
    user = Text(_("User"))
    workdir = Text(_("Working folder"))
    entrypoint = Command(_("Entrypoint"))
    stop_signal = Text(_("Stop signal"), _("What asks the main command to end. Blank for its source's."))
    arguments = Command(_("Arguments"))
    start = Command(_("Start command"), _("It runs before the snapshot, and so in every clone."))
    start_timeout = Duration(_("Time to get ready"), example="5m")
    readiness = Structure(Probe, _("Readiness probe"), example="tcpSocket: {port: 8000}")
    accelerator = Choice(_("Runs on"), choices=[("", _("Any")), *choices("kvm", "tcg")])

    sections = {
        "": "name project description parent image archive packages python_packages commands shared",
        _("Dockerfile"): "dockerfile context build_args secrets target",
        _(
            "Files and program"
        ): "files env user workdir entrypoint arguments stop_signal start start_timeout readiness",
        _("Size"): f"{REQUESTS} {LIMITS} accelerator",
    }

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if not self.actor.is_operator:
            del self.fields["shared"]


class CreateTemplate(FormView):
    form_class, section = TemplateForm, "templates"
    title, button, done = _("New template"), _("Build"), _("The build has begun.")

    def perform(self, form: Form) -> HttpResponse:
        template = writing.create(
            self.actor, Template, templates.settings_of(self.actor, form.as_request(NewTemplate))
        )
        return self.finish(reverse("template", args=[template.pk]))


class TemplateAction(FormView):
    model, section, role = Template, "templates", Role.MEMBER


class Rebuild(TemplateAction):
    title, button, done = _("Build %(name)s anew"), _("Build"), CreateTemplate.done

    def perform(self, form: Form) -> HttpResponse:
        templates.rebuild_template(self.actor, self.row)
        return self.finish(reverse("template", args=[self.row.pk]))


class PoolForm(Form):
    min = Number(_("Always"), initial=0)
    max = Number(
        _("At most"),
        _("Between the two, a node keeps as many as it started in the last minute."),
        required=True,
    )


class Pool(TemplateAction):
    form_class, title, for_operators = PoolForm, _("Spare clones of %(name)s on each node"), True

    def initial(self) -> Context:
        return {"min": self.row.pool_min, "max": self.row.pool_max}

    def perform(self, form: Form) -> None:
        pools.set_pool(self.actor, self.row, form.as_request(PoolBounds))


class Edit(EditManifest):
    model, section = Template, "templates"

    def manifest(self) -> dict[str, Any]:
        return export.without_status(
            "templates", dict(TemplateSerializer(self.row, context={"snapshots": []}).data)
        )

    def page_url(self) -> str:
        return reverse("template", args=[self.row.pk])


class Delete(TemplateAction, Deletion):
    title, intro = _("Delete the template %(name)s?"), _("All of its versions go with it.")
    leads_to = "templates"


class DeleteVersion(Deletion):
    model, section, role = TemplateVersion, "templates", Role.MEMBER
    title, intro, done = (
        _("Delete the version %(name)s?"),
        _("One that is being built is called off instead."),
        _("Done."),
    )


urls = [
    path("templates/", Templates.as_view(), name="templates"),
    path("templates/new/", CreateTemplate.as_view(), name="template-new"),
    path("templates/<int:pk>/", TemplatePage.as_view(), name="template"),
    path("templates/<int:pk>/build/", Rebuild.as_view(), name="template-build"),
    path("templates/<int:pk>/pool/", Pool.as_view(), name="template-pool"),
    path("templates/<int:pk>/edit/", Edit.as_view(), name="template-edit"),
    path("templates/<int:pk>/delete/", Delete.as_view(), name="template-delete"),
    path("templates/versions/<int:pk>/delete/", DeleteVersion.as_view(), name="version-delete"),
]
