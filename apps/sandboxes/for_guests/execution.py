"""A command's stream that outlasts an eviction, with no input or output lost or doubled."""

import asyncio
import contextlib
from collections import deque
from typing import Any

from pydantic import BaseModel

from apps.common.errors import Refusal
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.models import Sandbox
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event

MOST_UNTAKEN_BYTES = 4 << 20
MESSAGE_COST = 128
PAUSED = "The sandbox is being paused. Its commands go on when it resumes, unattached."


class Standing(BaseModel):
    received: int  # Of the caller's messages.
    sent: int


class Execution(Stream):
    """It keeps what it sends until the command has taken that, and sends again what a pause cut off."""

    def __init__(self, sandbox: Sandbox, stream: Stream, started: Event, request: Event) -> None:
        self.started = guest.checked(guest.Started, started)
        self._sandbox_id, self._stream, self._request = sandbox.pk, stream, request
        self._can_follow = "received" in started  # The first release's agent cannot.
        self._untaken: deque[tuple[int, Kind, bytes]] = deque()
        self._untaken_bytes = self._numbered = self._heard = 0
        self._next = 0  # The number of the first message that the present stream has not been given.
        self._changed, self._turn = asyncio.Event(), asyncio.Lock()
        self._resending: asyncio.Task[None] | None = None
        self._is_closed = False

    async def send(self, kind: Kind, payload: bytes) -> None:
        while self._untaken_bytes > MOST_UNTAKEN_BYTES and not self._is_closed:
            if self._untaken[0][1] is Kind.EVENT and self._untaken[0][0] < self._next:
                self._forget_oldest()  # Nothing acknowledges these.
                continue
            self._changed.clear()
            await self._changed.wait()
        if self._is_closed:
            raise StreamError("disconnected", "The command has ended.")
        self._untaken.append((self._numbered, kind, payload))
        self._numbered, self._untaken_bytes = (
            self._numbered + 1,
            self._untaken_bytes + len(payload) + MESSAGE_COST,
        )
        await self._flush()

    async def _flush(self) -> None:
        async with self._turn:
            with contextlib.suppress(StreamError):  # The receiving side learns why.
                while self._untaken and self._next < self._numbered:
                    number, kind, payload = self._untaken[max(0, self._next - self._untaken[0][0])]
                    self._next = number + 1
                    await self._stream.send(kind, payload)

    def _forget_oldest(self) -> Kind:
        _, kind, payload = self._untaken.popleft()
        self._untaken_bytes -= len(payload) + MESSAGE_COST
        self._changed.set()
        return kind

    async def receive(self) -> tuple[Kind, bytes]:
        while True:
            try:
                kind, payload = await self._stream.receive()
                name = decode_event(payload)["event"] if kind is Kind.EVENT else ""
            except StreamError as error:
                if error.code != "paused" or not self._can_follow:
                    raise
                name = "detached"
            if name == "detached":
                await self._follow_again()
                continue
            self._heard += 1
            if name == "input_taken":
                while self._untaken and self._forget_oldest() is not Kind.INPUT:
                    pass
                if not self._request.get("acknowledge_input"):
                    continue
            return kind, payload

    async def _follow_again(self) -> None:
        self._stream.close()
        which = {"pid": self.started.pid, "timeout": self._request.get("timeout")}
        try:
            stream, answer = await availability.once_there(
                self._sandbox_id,
                availability.FOR_EVER,
                lambda it: guest.start_operation(it, "follow_exec", **which),
                may_resume=False,
            )
        except availability.Paused:
            raise StreamError("paused", PAUSED) from None
        except Refusal as refusal:
            raise StreamError("not_running", refusal.message) from None
        self._stream = stream
        if (standing := guest.checked(Standing, answer)).sent != self._heard:
            raise StreamError("disconnected", "The sandbox went back to an earlier state.")
        self._next = standing.received
        self._resending = asyncio.create_task(self._flush())

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()
        self._stream.close()
        if self._resending:
            self._resending.cancel()


async def start(sandbox: Sandbox, **request: Any) -> Execution:
    async def begin(running: Sandbox) -> Execution:
        stream, started = await guest.start_operation(
            running, "exec", **request | {"acknowledge_input": True}
        )
        try:
            return Execution(running, stream, started, request)
        except StreamError:
            stream.close()
            raise

    return await availability.when_awake(sandbox, begin)
