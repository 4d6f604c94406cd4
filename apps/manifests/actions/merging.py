"""What applying does to an object that exists."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, TypeVar

from django.db.models import Model
from pydantic import BaseModel

from apps.manifests.models import LastApplied

Row = TypeVar("Row", bound=Model)


class Result(StrEnum):
    CREATED = "created"
    CONFIGURED = "configured"
    UNCHANGED = "unchanged"


def differs(row: Model, fields: Mapping[str, object]) -> bool:
    return any(getattr(row, name) != value for name, value in fields.items())


def converge(
    known: Row | None, blank: Row, fields: Mapping[str, object], save: Callable[[Row], None]
) -> Result:
    if known and not differs(known, fields):
        return Result.UNCHANGED
    for name, value in fields.items():
        setattr(known or blank, name, value)
    save(known or blank)
    return Result.CONFIGURED if known else Result.CREATED


class Merge:
    """Between a row, the wish of a manifest, and the manifest before it. Making one records the wish."""

    def __init__(self, row: Model, wish: BaseModel) -> None:
        self._row, self._wish = row, wish
        owner: dict[str, Any] = {str(row._meta.model_name): row}
        stated = {
            name: sorted(getattr(wish, name)) if name in ("labels", "annotations") else []
            for name in wish.model_fields_set
        }
        last, new = LastApplied.objects.get_or_create(**owner, defaults={"stated": stated})
        self._before = {} if new else last.stated
        if last.stated != stated:
            LastApplied.objects.filter(pk=last.pk).update(stated=stated)

    def mapping(self, name: str) -> dict[str, str]:
        kept = {
            key: it for key, it in getattr(self._row, name).items() if key not in self._before.get(name, ())
        }
        return kept | dict(getattr(self._wish, name))

    def label_changes(self) -> dict[str, str | None]:
        now, wanted = vars(self._row)["labels"], self.mapping("labels")
        return {key: wanted.get(key) for key in now | wanted if now.get(key) != wanted.get(key)}

    def value(self, name: str, *, present: Any, cleared: Any) -> Any:
        if name in self._wish.model_fields_set:
            return getattr(self._wish, name)
        return cleared if name in self._before else present
