from typing import Any

from django.db import models
from django.db.models import Q


def protect_unless(released: Q, then: Any, collector: Any, field: Any, rows: Any, using: str) -> None:
    """An `on_delete` that protects from all rows but the released ones."""
    if users := rows.exclude(released):
        models.PROTECT(collector, field, users, using)
    then(collector, field, rows, using)
