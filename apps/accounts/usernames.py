"""Names that differ only in case would be taken for each other."""

import unicodedata

from django.contrib.auth.models import User


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def taken(but: int | None = None) -> dict[str, str]:
    """Each name, by its folded form. SQLite would fold only ASCII."""
    return {folded(it): it for it in User.objects.exclude(pk=but or 0).values_list("username", flat=True)}
