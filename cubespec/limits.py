"""Tells an input that is too large from one that is wrong, and words it."""

from pydantic_core import ErrorDetails

UNITS = {"string_too_long": "characters", "bytes_too_long": "bytes", "too_long": "entries"}


class OverLimit(ValueError):
    """The input would do, if there were less of it."""


def over_limit(problem: ErrorDetails) -> str | None:
    """What to say of one of pydantic's problems, if it is about size."""
    context = problem.get("ctx", {})
    if unit := UNITS.get(problem["type"]):
        is_text = context.get("field_type") == "Value" and isinstance(problem.get("input"), str)
        return f"may hold at most {context['max_length']:,} {'characters' if is_text else unit}"
    return str(error) if isinstance(error := context.get("error"), OverLimit) else None
