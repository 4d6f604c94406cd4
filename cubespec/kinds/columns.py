"""Values as the command line's tables show them."""

from collections.abc import Mapping
from datetime import UTC, datetime

from cubespec.kinds.base import Object


def pairs(mapping: Mapping[str, object]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(mapping.items()))


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(0, int(seconds))}s"


def age(timestamp: str | None) -> str | None:
    return timestamp and duration((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds())


def time_until(timestamp: str | None) -> str | None:
    return timestamp and duration((datetime.fromisoformat(timestamp) - datetime.now(UTC)).total_seconds())


def age_of(item: Object) -> object:
    return age(item["created_at"])
