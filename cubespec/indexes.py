"""Sets of a job's indexes, written as Kubernetes does: `0-3,7`."""

import itertools
import re
from collections.abc import Iterable, Iterator


class Indexes:
    """Kept as ranges, so that its size does not depend on how many it holds."""

    def __init__(self, text: str = "") -> None:
        self._ranges: list[tuple[int, int]] = []
        for part in text.split(",") if text else ():
            if not (match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)):
                raise ValueError(f"write indexes as 0-3,7, not as {part[:40]!r}")
            first, last = int(match[1]), int(match[2] or match[1])
            if last < first or (self._ranges and first <= self._ranges[-1][1]):
                raise ValueError(f"indexes must rise, and {part} does not")
            self._ranges.append((first, last))

    def __len__(self) -> int:
        return sum(last - first + 1 for first, last in self._ranges)

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(range(first, last + 1) for first, last in self._ranges)

    def __str__(self) -> str:
        """Two neighbours are `1,2`, and only three or more a range."""
        return ",".join(
            str(first) if first == last else f"{first}{',' if last == first + 1 else '-'}{last}"
            for first, last in self._ranges
        )

    @property
    def highest(self) -> int:
        return self._ranges[-1][1] if self._ranges else -1

    def plus(self, indexes: Iterable[int]) -> "Indexes":
        merged = Indexes()
        for first, last in sorted([*self._ranges, *((it, it) for it in indexes)]):
            if merged._ranges and first <= merged._ranges[-1][1] + 1:
                earlier = merged._ranges.pop()
                first, last = earlier[0], max(earlier[1], last)
            merged._ranges.append((first, last))
        return merged

    def count_among(self, other: "Indexes") -> int:
        count, theirs = 0, iter(other._ranges)
        span = next(theirs, None)
        for first, last in self._ranges:
            while span and span[0] <= last:
                count += max(0, min(last, span[1]) - max(first, span[0]) + 1)
                if span[1] > last:
                    break
                span = next(theirs, None)
        return count
