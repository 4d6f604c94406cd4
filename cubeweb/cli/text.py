"""Text for a terminal."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Guests and other users write some of what is shown, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """Columns as kubectl prints them. Further lines of a last cell stay under its first."""
    cells = [[printable("<none>" if cell in (None, "") else str(cell)) for cell in row] for row in rows]
    widths = [max(len(cell) for cell in column) + 3 for column in list(zip(*cells, strict=True))[:-1]]
    margin = "\n" + indent + " " * sum(widths)
    return "\n".join(
        indent + "".join(map(str.ljust, row, widths)) + row[-1].replace("\n", margin) for row in cells
    )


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
