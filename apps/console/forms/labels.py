from collections.abc import Mapping
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from apps.common.errors import parse
from apps.console.forms.base import Form
from apps.console.forms.fields import Pairs
from cubespec.requests import LabelChange


class LabelsForm(Form):
    labels = Pairs(_("Labels"), _("KEY=VALUE, one on each line."), lines=6)
    before = Pairs(widget=forms.HiddenInput)

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> dict[str, Any]:
        return cls.showing({"labels": labels, "before": labels})


def label_changes(form: Form) -> dict[str, str | None]:
    """Only what was edited, so that what someone else did meanwhile stays."""
    before, after = form.cleaned_data["before"] or {}, form.cleaned_data["labels"] or {}
    edited = {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}
    return parse(LabelChange, {"labels": edited}).labels


def clashes(form: Form, present: Mapping[str, str]) -> bool:
    """Whether someone else has changed one of the very labels that were edited."""
    before = form.cleaned_data["before"] or {}
    return any(present.get(key) != before.get(key) for key in label_changes(form))
