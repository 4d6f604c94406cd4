"""What applying does to an object that exists."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from django.db.models import Model
from pydantic import BaseModel

from apps.manifests.models import LastApplied


class Result(StrEnum):
    CREATED = "created"
    CONFIGURED = "configured"
    UNCHANGED = "unchanged"


def differs(row: Model, fields: Mapping[str, object]) -> bool:
    return any(getattr(row, name) != value for name, value in fields.items())


class Merge:
    """Merges a request into a locked row, knowing the manifest before it. Making one records the request."""

    def __init__(self, row: Model, request: BaseModel) -> None:
        self._row, self._request = row, request
        stated = {
            name: sorted(getattr(request, name)) if name in ("labels", "annotations") else []
            for name in request.model_fields_set
        }
        last, new = LastApplied.objects.get_or_create(**LastApplied.keys(row), defaults={"stated": stated})
        self._before = {} if new else last.stated
        if last.stated != stated:
            LastApplied.objects.filter(pk=last.pk).update(stated=stated)

    def mapping(self, name: str) -> dict[str, str]:
        kept = {
            key: it for key, it in getattr(self._row, name).items() if key not in self._before.get(name, ())
        }
        return kept | dict(getattr(self._request, name))

    def label_changes(self) -> dict[str, str | None]:
        now, wanted = vars(self._row)["labels"], self.mapping("labels")
        return {key: wanted.get(key) for key in now | wanted if now.get(key) != wanted.get(key)}

    def value(self, name: str, *, present: Any, cleared: Any) -> Any:
        if name in self._request.model_fields_set:
            return getattr(self._request, name)
        return cleared if name in self._before else present
