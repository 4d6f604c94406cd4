"""The node's end of the channel to a guest's agent. Nothing that arrives is trusted."""

import asyncio
import contextlib
import itertools
import os
from typing import Any

from cubenode.guest.mux import HELLO, MAX_STREAMS, OPEN, PADDING, FrameReader, Mux, encode_frame
from cubespec.streams import MAX_PAYLOAD, Event, Stream, StreamError, disconnected, encode_event

# What the guest may send beyond its windows before the node reads only a trickle.
JUNK_ALLOWANCE = 4 << 20
JUNK_PAUSE_SECONDS = 0.1


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, takeover: bool) -> None:
        self._reader = reader
        self._writer = writer
        self._mux = Mux(self._write, self._drain)
        self._stream_ids = itertools.count(1)
        self._greeting = encode_frame(HELLO, 0, os.urandom(16))
        self._greeted = asyncio.Event()
        self._takeover = takeover
        self.closed = asyncio.create_task(self._read())

    def _write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def _drain(self) -> None:
        try:
            await self._writer.drain()
        except OSError:
            raise disconnected() from None

    async def greet(self) -> None:
        """Wait until the agent answers. Whatever it was doing for an earlier connection ends."""
        self._write((PADDING if self._takeover else b"") + self._greeting)
        await self._greeted.wait()
        if self.closed.done():
            raise disconnected()

    async def _read(self) -> None:
        try:
            with contextlib.suppress(OSError):
                await self._read_frames(await self._skip_to_greeting())
        finally:
            self._writer.transport.abort()
            self._mux.fail_all(disconnected())
            self._greeted.set()

    async def _skip_to_greeting(self) -> bytes:
        seen = b""
        while self._greeting not in seen and (data := await self._reader.read(MAX_PAYLOAD)):
            seen = seen[-len(self._greeting) :] + data
        if self._greeting in seen:
            self._greeted.set()
        return seen.partition(self._greeting)[2]

    async def _read_frames(self, data: bytes) -> None:
        frames = FrameReader()
        junk = 0
        while True:
            junk += len(data)
            for frame in frames.feed(data):
                if frame[1] in self._mux.streams:
                    junk = max(0, junk - 2 * len(frame[2]))
                self._mux.deliver(frame)
            await asyncio.sleep(JUNK_PAUSE_SECONDS if junk > JUNK_ALLOWANCE else 0)
            junk = min(junk, JUNK_ALLOWANCE)
            if not (data := await self._reader.read(MAX_PAYLOAD // 4)):
                return

    async def open(self, request: Event) -> Stream:
        if self.closed.done() or not self._greeted.is_set():
            raise disconnected()
        if len(self._mux.streams) >= MAX_STREAMS:
            raise StreamError(
                "busy", f"A sandbox serves at most {MAX_STREAMS} commands and transfers at once."
            )
        if len(payload := encode_event(request)) > MAX_PAYLOAD:
            raise StreamError("invalid", f"A request to a sandbox may hold at most {MAX_PAYLOAD} bytes.")
        if self._writer.transport.get_write_buffer_size() > MAX_STREAMS * MAX_PAYLOAD:
            raise StreamError("busy", "The sandbox is not taking requests.")
        stream_id = next(self._stream_ids)
        self._write(encode_frame(OPEN, stream_id, payload))
        return self._mux.add(stream_id)

    async def call(self, operation: str, /, **arguments: Any) -> Event:
        with contextlib.closing(await self.open({**arguments, "event": operation})) as stream:
            return await stream.receive_event("done")

    def close(self) -> None:
        self.closed.cancel()
