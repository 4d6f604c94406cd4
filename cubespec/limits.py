"""Tells an input that is too large from one that is wrong, and words it."""

from pydantic import BeforeValidator
from pydantic_core import ErrorDetails

UNITS = {"string_too_long": "characters", "bytes_too_long": "bytes", "too_long": "entries"}


class OverLimit(ValueError):
    """The input would do, if there were less of it."""


def error_for(text: object, longest: int) -> type[ValueError]:
    """The kind of error for a text that has been refused."""
    return OverLimit if isinstance(text, str) and len(text) > longest else ValueError


def counted_first(most: int) -> BeforeValidator:
    """For a tuple, whose length pydantic checks only after it has validated every entry."""

    def check(entries: object) -> object:
        if isinstance(entries, list | tuple) and len(entries) > most:
            raise OverLimit(f"may hold at most {most:,} entries")
        return entries

    return BeforeValidator(check)


def over_limit(problem: ErrorDetails) -> str | None:
    """What to say of one of pydantic's problems, if it is about size."""
    context = problem.get("ctx", {})
    if unit := UNITS.get(problem["type"]):
        is_text = context.get("field_type") == "Value" and isinstance(problem.get("input"), str)
        return f"may hold at most {context['max_length']:,} {'characters' if is_text else unit}"
    return str(error) if isinstance(error := context.get("error"), OverLimit) else None
