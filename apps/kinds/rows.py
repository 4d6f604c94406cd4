"""Stores and deletes rows, for a caller that has checked the permission and is in a transaction."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db import IntegrityError, models, transaction
from django.db.models import ProtectedError

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.common.errors import Conflict, Invalid, TooLarge

MOST_OF_A_KIND = 10_000
USERS_NAMED = 10


def store(actor: Actor, row: models.Model, /, **details: Any) -> None:
    """Validate, save and audit a row."""
    verb = "create" if row._state.adding else "change"
    write(row)
    audit(actor, verb, row, **details)


def write(row: models.Model, columns: Sequence[str] | None = None) -> None:
    """Validate a row, and save these columns of it. By default, all."""
    try:
        row.full_clean(validate_unique=False, validate_constraints=False)
    except ValidationError as error:
        for name, problems in error.error_dict.items():
            if long := next((it.params for it in problems if it.code == "max_length"), None):
                raise TooLarge({name: f"may hold at most {long['limit_value']:,} characters"}) from None
        raise Invalid({name: " ".join(texts) for name, texts in error.message_dict.items()}) from None
    try:
        row.validate_unique()
        row.validate_constraints()
    except ValidationError as error:
        raise Conflict(" ".join(error.messages)) from None
    if row._state.adding:
        check_count(row)
    try:
        with transaction.atomic():
            row.save(update_fields=columns)
    except IntegrityError:
        raise Conflict(f"{row} was made or changed by someone else just now. Try again.") from None


def check_count(new: models.Model) -> None:
    rows, where = type(new)._default_manager.all(), "The cluster"
    if project := getattr(new, "project", None):
        rows, where = rows.filter(project=project), f"Project {project}"
    if rows.order_by()[MOST_OF_A_KIND - 1 :].exists():
        raise Conflict(
            f"{where} has {MOST_OF_A_KIND} {new._meta.verbose_name_plural}, which is the limit.",
            code="too_many",
        )


def in_use(row: models.Model, users: Iterable[object]) -> Conflict:
    names = sorted(map(str, users))
    more = f" and {len(names) - USERS_NAMED} more" if len(names) > USERS_NAMED else ""
    return Conflict(f"{titled(row)} is in use by {', '.join(names[:USERS_NAMED])}{more}.", code="in_use")


def titled(row: models.Model) -> str:
    return f"{str(row._meta.verbose_name).capitalize()} {row}"


def discard(actor: Actor, row: models.Model) -> None:
    """Audit and delete a row, unless another still refers to it."""
    audit(actor, "delete", row)
    try:
        row.delete()
    except ProtectedError as error:
        raise in_use(row, error.protected_objects) from None
