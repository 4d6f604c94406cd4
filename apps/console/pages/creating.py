"""The form for a new sandbox, as fields or as YAML, and where that sandbox would go."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.common.errors import Invalid, Refusal, parse
from apps.console import explanations
from apps.console.base import ConsoleView, Context, FormView
from apps.console.forms.base import Form
from apps.console.forms.fields import Code
from apps.console.forms.sandbox import SandboxForm
from apps.console.server_texts import translated
from apps.manifests.actions.reading import read_steps
from apps.nodes.models import Node
from apps.sandboxes import admission
from apps.sandboxes.actions import requests
from apps.sandboxes.models import Sandbox, random_word
from apps.scheduling import what_if
from cubespec import export
from cubespec.requests import NewSandbox
from cubespec.resources import format_resources

MOST_COPIES = 1000
SUGGESTED_LIFETIME = 3600


class YamlForm(Form):
    manifest = Code(_("Manifest"), _("One Sandbox, or one Pod."), lines=24, required=True, strip=False)

    def as_request(self, model: Any, **more: Any) -> Any:
        files = [("YAML", self.cleaned_data["manifest"].encode())]
        steps = read_steps(files, [], project=self.actor.project().name, only_there=False)
        if len(steps) != 1 or not isinstance(steps[0].request, NewSandbox):
            raise Invalid(
                {"": gettext("Give one Sandbox or Pod here. “Apply a manifest” takes any number of objects.")}
            )
        return steps[0].request

    def blame(self, refusal: Refusal) -> None:
        self.add_error("manifest", translated(refusal.message))


def as_yaml(asked: NewSandbox) -> str:
    request = asked.stored()
    named = {"name": asked.name or f"sandbox-{random_word(5)}"}  # A manifest needs one.
    return export.as_yaml(export.request_as_manifest(request | named))


def _request_like(model: Sandbox) -> NewSandbox:
    """The snapshot that a fork was made from is gone, so its copy starts anew from their template."""
    request = model.request | {"name": None, "project": model.project.name}
    if (snapshot := request.get("snapshot")) and not model.project.snapshots.filter(name=snapshot).exists():
        request |= {"snapshot": None, "from_disk": False, "template": model.template.name}
        request |= {"command": model.command, "limits": format_resources(model.limits)}
    return parse(NewSandbox, request)


class Create(FormView):
    template, section = "console/sandbox_new.html", "sandboxes"
    title, button, done = _("New sandbox"), _("Create"), _("The sandbox is in the queue.")
    preview = "sandbox-preview"
    creates_in_a_project = True

    @property
    def _asker(self) -> dict[str, Any]:
        return {"actor": self.actor, "role": Role.MEMBER if self.creates_in_a_project else Role.VIEWER}

    def make_form(self, data: Any = None) -> Form:
        if data is not None:
            return (YamlForm if "manifest" in data else SandboxForm)(data, **self._asker)
        request: dict[str, Any] = {
            name: self.request.GET[name]
            for name in ("project", "template", "snapshot")
            if name in self.request.GET
        }
        if (like := self.request.GET.get("like", "")).isalnum() and (
            model := self.visible(Sandbox).filter(pk=like).first()
        ):
            return self._showing(_request_like(model), or_yaml=True)
        return SandboxForm(
            initial=SandboxForm.showing(request | {"lifetime": SUGGESTED_LIFETIME}), **self._asker
        )

    def _showing(self, request: NewSandbox, *, or_yaml: bool = False) -> Form:
        """As fields, if those can say all of it."""
        form = SandboxForm(initial=SandboxForm.showing(request.stored()), **self._asker)
        if form.would_ask_for(request):
            return form
        if or_yaml:
            return YamlForm(initial={"manifest": as_yaml(request)}, actor=self.actor)
        raise Invalid({"": gettext("The form has no field for a part of this, so it stays YAML.")})

    def perform(self, form: Form) -> HttpResponse:
        request = form.as_request(NewSandbox)
        if "switch" not in self.request.POST:
            sandbox, _new = requests.create_sandbox(self.actor, request)
            return self.finish(reverse("sandbox", args=[sandbox.pk]))
        if isinstance(form, YamlForm):
            return self.show(self._showing(request))
        return self.show(YamlForm(initial={"manifest": as_yaml(request)}, actor=self.actor))


class WhatIf(Create):
    template, section, title = "console/what_if.html", "what-if", _("What if")
    preview = "what-if-sandbox"
    creates_in_a_project = False

    def context(self) -> Context:
        return {"nodes": Node.objects.values_list("name", flat=True)[:200]}


class Preview(Create):
    """Answers each change of the form. It stores nothing."""

    template = "console/sandbox_preview.html"
    http_method_names = ["post"]
    counts_copies = creates_in_a_project = False

    def show(self, form: Form | None, template: str = "", **more: Any) -> HttpResponse:
        return HttpResponse(self.rendered("bare", form=form, **more))

    def perform(self, form: Form) -> HttpResponse:
        request = form.as_request(NewSandbox)
        explanation = explanations.presented(what_if.if_placed(self.actor, request))
        sandbox = admission.admit(self.actor.project(request.project), request)
        room = what_if.how_many_fit(self.actor, request, MOST_COPIES) if self.counts_copies else None
        return self.show(form, explanation=explanation, sandbox=sandbox, room=room)


class WhatIfNode(ConsoleView):
    template, section, for_operators = "console/what_if_node.html", "what-if", True

    def get(self, request: HttpRequest) -> HttpResponse:
        node, is_lost = request.GET.get("node", "").strip(), request.GET.get("event") == "lost"
        moves = (what_if.if_lost if is_lost else what_if.if_drained)(self.actor, node).moves if node else None
        return HttpResponse(self.rendered("bare", moves=moves))


urls = [
    path("sandboxes/new/", Create.as_view(), name="sandbox-new"),
    path("sandboxes/new/preview/", Preview.as_view(), name="sandbox-preview"),
    path("what-if/", WhatIf.as_view(), name="what-if"),
    path("what-if/sandbox/", Preview.as_view(counts_copies=True), name="what-if-sandbox"),
    path("what-if/node/", WhatIfNode.as_view(), name="what-if-node"),
]
