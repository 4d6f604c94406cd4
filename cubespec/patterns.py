"""Patterns for text, each with the words that a person gets in place of the regular expression."""

from typing import Any

from pydantic import Field
from pydantic_core import ErrorDetails

_ADVICE: dict[str, str] = {}


def matching(pattern: str, advice: str, **options: Any) -> Any:
    _ADVICE[pattern] = advice
    return Field(pattern=pattern, **options)


def advice_for(problem: ErrorDetails) -> str | None:
    """What to say of one of pydantic's problems, if it is about a pattern."""
    if problem["type"] != "string_pattern_mismatch":
        return None
    return _ADVICE.get(problem["ctx"]["pattern"], "has a character that is not allowed, or the wrong length")
