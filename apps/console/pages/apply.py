"""Manifests, typed or chosen as files."""

import contextlib
from abc import abstractmethod
from typing import Any

from django import forms
from django.http import HttpResponse
from django.urls import path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.common.errors import Invalid, Refusal
from apps.console.base import Context, FormView
from apps.console.forms.base import Form
from apps.console.forms.fields import Choice, Code
from apps.console.server_texts import translated
from apps.kinds.binding import binding_of
from apps.kinds.versions import version_of
from apps.manifests.actions import Applied, apply_manifests
from apps.manifests.actions.merging import Result
from apps.manifests.actions.reading import read_steps
from cubespec import export
from cubespec.manifests import ManifestError
from cubespec.manifests.encoding import decode

LONGEST_KEPT = 500_000


class SeveralFiles(forms.FileInput):
    allow_multiple_selected = True


class ManifestForm(Form):
    manifest = Code(_("Manifest"), _("YAML or JSON, as kubectl takes it."), lines=20, strip=False)
    chosen = forms.Field(
        label=_("Or files"), required=False, widget=SeveralFiles({"accept": ".yaml,.yml,.json"})
    )
    into = Choice(_("Project"))

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        names = self.actor.projects(Role.MEMBER).values_list("name", "name")
        self.fields["into"].choices = [("", _("Each object's namespace")), *names]  # type: ignore[attr-defined]

    def blame(self, refusal: Refusal) -> None:
        self.status = 422 if refusal.status == 400 else refusal.status
        for line in refusal.message.split("\n"):
            self.add_error("manifest", translated(line))


class Apply(FormView):
    form_class, template, section = ManifestForm, "console/apply.html", "apply"
    title, button = _("Apply a manifest"), _("Apply")
    intro = _("All of its objects are created or changed, or none.")
    creates_in_a_project = True

    def perform(self, form: Form) -> HttpResponse:
        files = [(file.name or "", file.read()) for file in self.request.FILES.getlist("chosen")]
        if (typed := form.cleaned_data["manifest"] or "").strip():
            files.append(("YAML", typed.encode()))
        if not files:
            raise Invalid({"": gettext("Type a manifest, or choose a file.")})
        self._keep(form, files)
        is_trial = "dry_run" in self.request.POST
        applied = self.apply(files, form, is_trial)
        has_effect = any(it.result is not Result.UNCHANGED for it in applied.objects)
        if self.kwargs and not (is_trial or applied.warnings):
            return self.finish(self.page_url(), "" if has_effect else gettext("Nothing has changed."))
        if self.kwargs and not is_trial:
            self.opened_version = version_of(self._find())
        return self.show(form, applied=applied, has_effect=has_effect)

    def apply(self, files: list[tuple[str, bytes]], form: Form, is_trial: bool) -> Applied:
        return apply_manifests(self.actor, files, project=form.cleaned_data["into"] or None, dry_run=is_trial)

    def _keep(self, form: Form, files: list[tuple[str, bytes]]) -> None:
        """A page cannot choose files again, so the form is shown with their text."""
        with contextlib.suppress(ManifestError):
            texts = [decode(data, name).strip("\n") for name, data in files]
            if self.request.FILES and sum(map(len, texts)) < LONGEST_KEPT:
                form.data = {**self.request.POST.dict(), "manifest": "\n---\n".join(texts)}

    def page_url(self) -> str:
        return ""


class EditManifest(Apply):
    """A row, as a manifest to be applied again."""

    role, title = Role.MEMBER, _("Edit %(name)s")
    creates_in_a_project = False

    @abstractmethod
    def manifest(self) -> dict[str, Any]: ...

    def apply(self, files: list[tuple[str, bytes]], form: Form, is_trial: bool) -> Applied:
        """Under another name it would be a second object."""
        project, kind = self.project.name if self.project else None, binding_of(type(self.row)).kind
        steps = read_steps(files, [], project=project or self.actor.project().name, only_there=bool(project))
        if {it.request.name for it in steps if it.kind is kind} != {self.row.name}:
            problem = gettext("The name must stay %(name)s. To make a copy, use “Apply a manifest”.")
            raise Invalid({"": self.worded(problem)})
        return apply_manifests(self.actor, files, project=project, dry_run=is_trial)

    def initial(self) -> Context:
        return {"manifest": export.as_yaml(self.manifest())}

    def make_form(self, data: Any = None) -> Form:
        form = super().make_form(data)
        del form.fields["chosen"], form.fields["into"]
        return form


urls = [path("apply/", Apply.as_view(), name="apply")]
