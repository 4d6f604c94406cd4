"""Text for a terminal."""

from collections.abc import Sequence

from cubespec.kinds.columns import age as age
from cubespec.kinds.columns import duration as duration
from cubespec.kinds.columns import pairs as pairs
from cubespec.kinds.columns import time_until as time_until


def printable(text: str) -> str:
    """Guests and other users write some of what is shown, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def table(rows: Sequence[Sequence[object]], indent: str = "", widths: list[int] | None = None) -> str:
    """Columns as kubectl prints them. Further lines of a last cell stay under its first.

    `widths` carries the columns' widths from one call to the next.
    """
    cells = [[printable("<none>" if cell in (None, "") else str(cell)) for cell in row] for row in rows]
    needed = [max(len(cell) for cell in column) + 3 for column in list(zip(*cells, strict=True))[:-1]]
    widths = [] if widths is None else widths
    widths[:] = map(max, widths or needed, needed)
    margin = "\n" + indent + " " * sum(widths)
    return "\n".join(
        indent + "".join(map(str.ljust, row, widths)) + row[-1].replace("\n", margin) for row in cells
    )
