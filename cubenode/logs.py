"""Logs that a guest writes and the node stores, in bounded space."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from cubespec.streams import CHUNK

SEGMENT_BYTES = 4 << 20


class Log:
    """Keeps between one and two segments of the newest output."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._previous = path.with_suffix(".previous")
        self._length = _size(self._path)
        # Positions count from the oldest byte that was kept when this object was made.
        self._previous_start = 0
        self._start = _size(self._previous)
        self._grown = asyncio.Event()
        self._ended = False

    def append(self, data: bytes) -> None:
        if self._length >= SEGMENT_BYTES:
            self._path.replace(self._previous)
            self._previous_start, self._start, self._length = self._start, self._start + self._length, 0
        self._path.touch(0o600)
        with self._path.open("ab") as file:
            self._length += file.write(data)
        self._grown.set()

    def end(self) -> None:
        self._ended = True
        self._grown.set()

    def _read(self, position: int, count: int) -> bytes:
        old = position < self._start
        try:
            with (self._previous if old else self._path).open("rb") as file:
                file.seek(position - (self._previous_start if old else self._start))
                return file.read(count)
        except FileNotFoundError:
            return b""

    def contents(self) -> bytes:
        return (self._read(self._previous_start, -1) if self._start else b"") + self._read(self._start, -1)

    def _last_lines(self, lines: int) -> bytes:
        if lines == 0:
            return b""
        kept = self.contents()
        start = len(kept) - kept.endswith(b"\n")
        for _ in range(lines):
            if (start := kept.rfind(b"\n", 0, start)) < 0:
                break
        return kept[start + 1 :]

    def ending(self, lines: int = 20, characters: int = 2500) -> str:
        """The end of the log as printable text, for an event."""
        text = self._last_lines(lines).decode(errors="replace")
        return "".join(c for c in text if c.isprintable() or c == "\n").strip()[-characters:]

    async def read(self, *, tail: int | None, follow: bool) -> AsyncIterator[bytes]:
        end = self._start + self._length
        position = 0 if tail is None else end - len(self._last_lines(tail))
        while follow or position < end:
            position = max(position, self._previous_start)
            if data := self._read(position, CHUNK):
                position += len(data)
                yield data
            elif self._ended or not follow:
                return
            else:
                self._grown.clear()
                await self._grown.wait()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
