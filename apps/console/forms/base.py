"""A form whose fields are named as the API's are. `limits__cpu` stands for `cpu` inside `limits`."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from django import forms
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise
from pydantic.alias_generators import to_snake

from apps.accounts.actors import Actor
from apps.accounts.models import DEFAULT_PROJECT, Role
from apps.common.errors import Invalid, Model, Refusal, parse
from apps.console.forms.fields import Choice
from apps.console.server_texts import translated
from apps.kinds.versions import Stale

CODE_NAME = re.compile(r"(?<![\w'./-])[a-z]+(?:[._][a-z]+|[A-Z][a-z]+)+(?![\w'/-])", re.ASCII)
NESTED = "__"
REST = "others"  # `limits__others` holds whatever of `limits` has no field of its own.


class Form(forms.Form):
    # Headings, each with the names of its fields. All but the first are folded until they hold something.
    sections: ClassVar[Mapping[StrOrPromise, str]] = {}
    status = 422

    def __init__(
        self, data: Any = None, *, actor: Actor, initial: Any = None, role: Role = Role.MEMBER
    ) -> None:
        """It offers the projects in which the actor has at least that role."""
        super().__init__(data, initial=initial)
        self.actor = actor
        if isinstance(field := self.fields.get("project"), Choice):
            field.choices = [(it, it) for it in actor.projects(role).values_list("name", flat=True)]
            field.initial = DEFAULT_PROJECT

    @classmethod
    def showing(cls, request: Mapping[str, Any]) -> dict[str, Any]:
        """Initial values, from what the API would take."""
        initial = {}
        for name, field in cls.base_fields.items():
            *path, last = name.split(NESTED)
            holder: Any = functools.reduce(lambda data, key: data.get(key) or {}, path, request)
            value = holder.get(last)
            if last == REST:
                value = {
                    key: it for key, it in holder.items() if NESTED.join([*path, key]) not in cls.base_fields
                }
            if value is not None and value not in ("", [], {}):
                initial[name] = getattr(field, "shown", lambda it: it)(value)
        return initial

    def nested(self, values: Mapping[str, Any]) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for name, value in values.items():
            if value is not None and value != "":
                *path, last = name.split(NESTED)
                holder = functools.reduce(lambda outer, key: outer.setdefault(key, {}), path, data)
                holder.update(value if last == REST else {last: value})
        return data

    def as_request(self, model: type[Model], **more: Any) -> Model:
        return parse(model, self.nested(self.cleaned_data) | more)

    def blame(self, refusal: Refusal) -> None:
        """Put each problem by the field that it is about."""
        self.status = 422 if isinstance(refusal, Invalid) or refusal.status == 400 else refusal.status
        for path, problem in (refusal.fields or {"": refusal.message}).items():
            name, rest = self._field_at(path.split(".") if path else [])
            field = self.fields.get(name or "")
            problem = getattr(field, "in_its_units", str)(problem)
            place = getattr(field, "place_of", str)(rest) if field else rest.replace("_", " ")
            self.add_error(name, f"{place}: {self._plain(problem)}" if place else self._plain(problem))

    def _plain(self, problem: str) -> str:
        """In the page's language, and with labels for the API's names of fields."""

        def label(code_name: re.Match[str]) -> str:
            name, rest = self._field_at(to_snake(code_name[0]).split("."))
            return f"“{self.fields[name].label}”" if name and not rest else code_name[0]

        return CODE_NAME.sub(label, translated(problem))

    def show_changes(self, stale: Stale) -> None:
        self.status = stale.status
        self.add_error(
            None,
            _("It was changed after you opened this form, so nothing is saved. Send it again to go ahead."),
        )
        for name, change in stale.fields.items():
            field, _rest = self._field_at(name.split("."))
            label = self.fields[field].label if field else name.replace("_", " ")
            self.add_error(None, f"{label}: {translated(change)}")

    def _field_at(self, path: list[str]) -> tuple[str | None, str]:
        for length in range(len(path), 0, -1):
            name = NESTED.join(path[:length])
            for candidate in (name, f"{name}{NESTED}{REST}"):
                if candidate in self.fields:
                    return candidate, ".".join(path[length:])
        return None, ".".join(path)

    def grouped(self) -> Iterator[dict[str, Any]]:
        sections = self.sections or {"": " ".join(self.fields)}
        for heading, names in sections.items():
            if fields := [
                self[name] for name in names.split() if name in self.fields and not self[name].is_hidden
            ]:
                is_open = any(it.errors or (it.value() and it.value() != it.field.initial) for it in fields)
                yield {"heading": heading, "fields": fields, "is_open": is_open}


class ProjectChoice(Choice):
    """Of those in which the user may create things."""


def project_field() -> Choice:
    return ProjectChoice(_("Project"), required=True)
