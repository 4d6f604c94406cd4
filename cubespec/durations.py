"""Lengths of time as people write them, such as `90`, `5m` and `1h30m`."""

import re

_MAX_LENGTH = 100  # Keeps the sum finite.
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"([0-9]+(?:\.[0-9]+)?)(ms|[dhms])"


def parse_duration(text: str) -> float:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a duration has at most {_MAX_LENGTH} characters")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return float(text)
    if not re.fullmatch(f"({_PART})+", text):
        raise ValueError(f"{text[:80]!r} is not a duration such as 90, 30s, 5m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    parts = []
    for unit in "dhm":
        count, seconds = divmod(seconds, _UNITS[unit])
        parts += [f"{count:.0f}{unit}"] if count else []
    return "".join(parts) + (f"{round(seconds, 3):g}s" if seconds or not parts else "")
