"""The versions of objects. One is stale only if a setting has changed since: a heartbeat does not count."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, cast

from django.db.models import BigIntegerField, CharField, Model, OuterRef, QuerySet, Subquery
from django.db.models.functions import Cast, Coalesce

from apps.accounts.actors import Actor, Row
from apps.common.errors import Conflict, Invalid
from apps.kinds.binding import binding_of, is_bound
from apps.kinds.models import ChangeRecord
from apps.kinds.rows import titled

FIRST = 1
VERSION_FIELD = "opened_version"  # The hidden field of a form.
LONGEST_SHOWN = 300


class Stale(Conflict):
    """`fields` says of each setting that has changed who did that, and what it is now."""

    code = "stale_version"

    def __init__(self, row: Model, version: int, changes: dict[str, str]) -> None:
        listed = "".join(f" {name}: {text}." for name, text in changes.items())
        super().__init__(f"{titled(row)} was changed meanwhile, and is at version {version}.{listed}")
        self.version, self.fields = version, changes


def read_version(text: str | None, field: str) -> int | None:
    """As a form or `If-Match` gives it. A proxy that compresses may have made the ETag weak."""
    if text is None or text.strip() in ("", "*"):
        return None
    if not (match := re.fullmatch(r'(?:W/)?("?)([0-9]{1,18})\1', text.strip())):
        raise Invalid({field: 'give one version, such as "3"'})
    return int(match[2])


def _has_own(model: type[Model]) -> bool:
    return any(field.name == "version" for field in model._meta.fields)


def with_version(rows: QuerySet[Row]) -> QuerySet[Row]:
    """Each gets `version` in the query that reads it, so that it is never newer than the row."""
    if _has_own(rows.model) or not (is_bound(rows.model) and binding_of(rows.model).has_settings):
        return rows
    records = ChangeRecord.objects.filter(
        kind=rows.model._meta.label_lower, key=Cast(OuterRef("pk"), CharField())
    )
    version = Coalesce(Subquery(records.values("version")), FIRST, output_field=BigIntegerField())
    return cast(QuerySet[Row], rows.annotate(version=version))


def version_of(row: Model | None) -> int:
    """Of a row from `with_version` or from the write path. What does not exist yet is at 0."""
    return int(getattr(row, "version", FIRST)) if row else 0


def _record_of(row: Model) -> ChangeRecord:
    """Also gives a locked row its version."""
    record = ChangeRecord.about(row).first() or ChangeRecord(**ChangeRecord.keys(row))
    if not _has_own(type(row)):
        vars(row)["version"] = record.version
    return record


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_SHOWN else f"{text[:LONGEST_SHOWN]}…"


def require_version(row: Model, expected: int | None) -> None:
    """For a locked row."""
    if expected is None:
        return
    record, now = _record_of(row), binding_of(type(row)).settings(row)
    changes = {
        name: f"{by} set it to {_shown(now[name])}"
        for name, (version, by) in record.settings.items()
        if version > expected and name in now
    }
    if not FIRST <= expected <= version_of(row):  # It has been made since, perhaps anew.
        changes = {name: f"it is {_shown(value)}" for name, value in now.items()}
    elif not changes:
        return
    raise Stale(row, version_of(row), changes)


@contextlib.contextmanager
def tracked(actor: Actor, row: Model) -> Iterator[None]:
    """Record which settings of a locked row the block changes, and raise its version if any does."""
    binding = binding_of(type(row))
    before = binding.settings(row)
    yield
    changed = [name for name, value in binding.settings(row).items() if value != before[name]]
    record = _record_of(row)
    if changed:
        record.version = vars(row)["version"] = version_of(row) + (not _has_own(type(row)))
        record.settings |= dict.fromkeys(changed, (record.version, actor.name))
        record.save()
