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
from apps.console.forms.fields import Choice, Text
from apps.kinds.versions import version_of
from apps.manifests.actions import apply_manifests
from cubespec import export
from cubespec.manifests import ManifestError
from cubespec.manifests.encoding import decode

LONGEST_KEPT = 500_000


class SeveralFiles(forms.FileInput):
    allow_multiple_selected = True


class ManifestForm(Form):
    manifest = Text(_("Manifest"), _("YAML or JSON, as kubectl takes it."), lines=20, strip=False)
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
            self.add_error("manifest", line)


class Apply(FormView):
    form_class, template, section = ManifestForm, "console/apply.html", "apply"
    title, button = _("Apply a manifest"), _("Apply")
    intro = _("All of its objects are created or changed, or none.")

    def perform(self, form: Form) -> HttpResponse:
        files = [(file.name or "", file.read()) for file in self.request.FILES.getlist("chosen")]
        if (typed := form.cleaned_data["manifest"] or "").strip():
            files.append(("YAML", typed.encode()))
        if not files:
            raise Invalid({"": gettext("Type a manifest, or choose a file.")})
        self._keep(form, files)
        is_trial = "dry_run" in self.request.POST
        applied = apply_manifests(
            self.actor, files, project=form.cleaned_data.get("into") or None, dry_run=is_trial
        )
        if self.kwargs and not (is_trial or applied.warnings):
            return self.finish(self.page_url())
        if self.kwargs and not is_trial:
            self.opened_version = version_of(self._find())
        return self.show(form, applied=applied)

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

    @abstractmethod
    def manifest(self) -> dict[str, Any]: ...

    def initial(self) -> Context:
        return {"manifest": export.as_yaml(self.manifest())}

    def make_form(self, data: Any = None) -> Form:
        form = super().make_form(data)
        del form.fields["chosen"], form.fields["into"]
        return form


urls = [path("apply/", Apply.as_view(), name="apply")]
