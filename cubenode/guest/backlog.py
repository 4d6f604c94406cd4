"""Output that waits for whoever follows it, in bounded memory."""

import asyncio
import contextlib
import math
import time
from collections import deque

from cubenode.guest.mux import MuxStream
from cubespec.streams import Event, Kind, StreamError

KEPT_BYTES = 1 << 20
CHUNK_COST = 128
COMEBACK_SECONDS = 30  # After a pause, for its followers to return before anything is dropped.


class Backlog:
    """The quickest follower sets the pace. With none, the writer goes on and the oldest output is dropped."""

    def __init__(self, *, replays: bool = False) -> None:
        """With `replays`, sent output is kept too, and each follower begins with all that is kept."""
        self._replays = replays
        self.followers = 0
        self.ending: Event | None = None
        self.collected = False  # A follower has had all of it.
        self.held = False
        self._chunks: deque[tuple[Kind, bytes]] = deque()
        self._first = 0  # The number of the oldest chunk that is kept.
        self._sent = 0  # The number of the oldest that no follower has had.
        self._size = 0
        self._patient_until = 0.0
        self._changed = asyncio.Event()

    @property
    def sent(self) -> int:
        """How many chunks have gone to a follower, or were dropped."""
        return self._sent

    @property
    def replayed_bytes(self) -> int | None:
        """How much of what a new follower gets is not new."""
        return self._size - CHUNK_COST * len(self._chunks) if self._replays else None

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _drop_oldest(self) -> None:
        self._size -= len(self._chunks.popleft()[1]) + CHUNK_COST
        self._first += 1
        self._sent = max(self._sent, self._first)

    async def add(self, kind: Kind, data: bytes) -> None:
        self._chunks.append((kind, data))
        self._size += len(data) + CHUNK_COST
        self._notify()
        while self._size > KEPT_BYTES:
            awaited = self.followers or time.monotonic() < self._patient_until
            if self._first < self._sent or not awaited:
                self._drop_oldest()
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), COMEBACK_SECONDS)
        await asyncio.sleep(0)

    def end(self, ending: Event) -> None:
        self.ending = ending
        self._notify()

    def hold(self, held: bool) -> None:
        """Before a pause followers are let go between two chunks, so that none is lost or doubled."""
        if held and self.followers:
            self._patient_until = math.inf
        elif not held:
            self._patient_until = min(self._patient_until, time.monotonic() + COMEBACK_SECONDS)
        self.held = held
        self._notify()

    async def follow(self, stream: MuxStream) -> None:
        """Send what nobody has had yet, all that comes, and at last the ending."""
        position = self._first if self._replays else self._sent
        self.followers += 1
        try:
            while not self.held:
                if position < self._first:
                    raise StreamError("failed", "This reader fell too far behind another, and missed output.")
                if position < self._first + len(self._chunks):
                    chunk = self._chunks[position - self._first]
                    await stream.wait_for_room(len(chunk[1]))
                    if self.held:
                        break
                    position += 1
                    self._had(position)
                    await stream.send(*chunk)
                elif self.ending:
                    await stream.send_event(self.ending["event"], **self.ending)
                    self.collected = True
                    return
                else:
                    await self._changed.wait()
            await stream.send_event("detached")
        finally:
            self.followers -= 1
            self._notify()

    def _had(self, position: int) -> None:
        self._sent = max(self._sent, position)
        while self.followers == 1 and self._first < position and not self._replays:
            self._drop_oldest()
        self._notify()
