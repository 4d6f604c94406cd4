"""The newest of what the sandbox's commands did, each with its time."""

import time
from collections import deque
from typing import NamedTuple

from cubespec.streams import Event, Stream

KEPT_ENTRIES = 800
KEPT_BYTES = 256 << 10
ENTRY_BYTES = 4 << 10


class Entry(NamedTuple):
    at: int  # In milliseconds.
    pid: int
    what: str
    data: bytes
    skipped: int


class Journal:
    def __init__(self) -> None:
        self._entries: deque[Entry] = deque()
        self._size = 0

    def clear(self) -> None:
        self._entries.clear()
        self._size = 0

    def add(self, pid: int, what: str, data: bytes) -> None:
        """Of a long piece of output only the end is kept, so that a flood costs little."""
        kept = data[-ENTRY_BYTES:]
        self._entries.append(Entry(time.time_ns() // 1_000_000, pid, what, kept, len(data) - len(kept)))
        self._size += len(kept)
        while self._size > KEPT_BYTES or len(self._entries) > KEPT_ENTRIES:
            self._size -= len(self._entries.popleft().data)

    async def report(self, request: Event, stream: Stream) -> None:
        for at, pid, what, data, skipped in list(self._entries):
            if request["start"] <= at <= request["end"]:
                text = data.decode(errors="replace")
                await stream.send_event("item", at=at, pid=pid, what=what, text=text, skipped=skipped)
        await stream.send_event("done")
