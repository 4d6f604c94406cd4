"""The one write path: lock, read again, apply the change, raise the version, audit, announce.

A row that is passed in only says which object is meant. Only `save` reads values from it.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from django.db import transaction
from django.db.models import Model

from apps.accounts.actors import Actor, Row
from apps.accounts.audit import audit
from apps.common.errors import Missing, refusal_of
from apps.kinds import rows
from apps.kinds.binding import Values, all_bindings, binding_of
from apps.kinds.versions import Stale, require_version, tracked
from cubespec.requests import merge_labels


def lock(row: Row) -> Row:
    """The row as it is now, held until the transaction ends."""
    binding = binding_of(type(row))
    if project := binding.project_of(row):
        binding.hold(project)
    return binding.lock(row)


@contextlib.contextmanager
def unchanged_since(actor: Actor, row: Model | None, version: int | None) -> Iterator[None]:
    """Run the block only if no setting has changed since that version, and let nobody else in meanwhile."""
    if row is None or version is None:
        yield
        return
    with transaction.atomic():
        try:
            require_version(lock(row), version)
        except Stale:
            binding_of(type(row)).require(actor, row)  # One who may not write hears that instead.
            raise
        yield


@contextlib.contextmanager
def changing(actor: Actor, row: Row, verb: str = "change", details: Values | None = None) -> Iterator[Row]:
    """Yields the locked row, which the block writes to. The block may add to `details`."""
    binding_of(type(row)).require(actor, row)
    with transaction.atomic():
        current = lock(row)
        with tracked(actor, current):
            yield current
        audit(actor, verb, current, **details or {})


@transaction.atomic
def _insert(actor: Actor, row: Model, **options: Any) -> None:
    binding = binding_of(type(row))
    binding.require(actor, row)
    if project := binding.project_of(row):
        binding.hold(project)
    if getattr(row, "created_by", None) == "":
        vars(row)["created_by"] = actor.name
    binding.check(actor, row, None)
    rows.store(actor, row, **binding.audited(row, None))
    binding.saved(actor, row, None, **options)


def create(actor: Actor, kind: type[Row], values: Mapping[str, Any], **options: Any) -> Row:
    """`values` are by column. `options` go to the binding's `saved`."""
    _insert(actor, row := kind(**values), **options)
    return row


def update(
    actor: Actor,
    kind: type[Row],
    key: object,
    change: Mapping[str, Any] | Callable[[Row], Mapping[str, Any]],
    expected_version: int | None = None,
    **options: Any,
) -> Row:
    """`change` holds the new values by column, or works them out from the locked row."""
    binding, details = binding_of(kind), Values()
    if not (found := kind._default_manager.filter(pk=key).first()):
        raise Missing(f"The {kind._meta.verbose_name} has been deleted.")
    with changing(actor, found, details=details) as row:
        require_version(row, expected_version)
        before = copy.copy(row)
        for name, value in (change(row) if callable(change) else change).items():
            setattr(row, name, value)
        binding.check(actor, row, before)
        columns = [field.attname for field in row._meta.fields]
        rows.write(row, [name for name in columns if getattr(row, name) != getattr(before, name)])
        binding.saved(actor, row, before, **options)
        details |= binding.audited(row, before)
    return row


def save(actor: Actor, row: Model, /, **options: Any) -> None:
    """Create the row, or give the stored one its editable values, as a model form needs."""
    fields = [it for it in row._meta.fields if it.editable and not (it.primary_key or it.is_relation)]
    for field in fields:
        if getattr(row, field.name) is None and field.has_default() and not field.null:
            setattr(row, field.name, field.get_default())  # A form gives None for JSON that was left blank.
    if row._state.adding:
        _insert(actor, row, **options)
    else:
        update(actor, type(row), row.pk, {it.name: getattr(row, it.name) for it in fields}, **options)
        row.refresh_from_db()


@transaction.atomic
def delete(actor: Actor, row: Model, /) -> None:
    """Refused while an object of any kind needs it."""
    binding = binding_of(type(row))
    binding.require(actor, row)
    binding.before_delete(actor, row)
    row = binding.lock(row)
    if users := [name for other in all_bindings() for name in other.users_of(row)]:
        raise rows.in_use(row, users)
    binding.remove(actor, row)


def merged_labels(labels: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    try:
        return merge_labels(labels, changes)
    except ValueError as error:
        raise refusal_of("labels", error) from None
