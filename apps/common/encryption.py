"""The cluster's keys, and the columns that are encrypted with them."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import models

from cubespec.encryption import Keys


def keys() -> Keys:
    return Keys(settings.ENCRYPTION_KEYS)


class EncryptedField(models.TextField):
    """Holds what `keys().encrypt` gives, so reading a row decrypts nothing. `reencrypt` finds each."""


def one_by_one(rows: models.QuerySet[Any]) -> Iterator[Any]:
    """For rows that are too large to hold all at once."""
    for key in list(rows.values_list("pk", flat=True)):
        yield from rows.filter(pk=key)


def encrypted_columns() -> Iterator[tuple[models.QuerySet[Any], str]]:
    for model in apps.get_models():
        for field in model._meta.fields:
            if isinstance(field, EncryptedField):
                yield model._base_manager.exclude(**{field.name: ""}), field.name
