"""The node's end of the channel to a guest's agent. Nothing that arrives is trusted."""

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import AsyncIterator
from typing import Any

from cubenode.guest.mux import HELLO, MAX_STREAMS, OPEN, PADDING, FrameReader, Mux, encode_frame
from cubespec.streams import CHUNK, MAX_PAYLOAD, Event, Stream, StreamError, disconnected, encode_event

# However a guest floods its channel, the node spends about this share of one CPU on reading it.
READING_SHARE = 0.1
LEAST_PAUSE_SECONDS = 0.005


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, takeover: bool) -> None:
        self._reader = reader
        self._writer = writer
        self._mux = Mux(self._write, self._drain)
        self._stream_ids = itertools.count(1)
        self._greeting = encode_frame(HELLO, 0, os.urandom(16))
        self._greeted = asyncio.Event()
        self._takeover = takeover
        self._refusal: StreamError | None = None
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
                await self._read_frames()
        finally:
            self._writer.transport.abort()
            self._mux.fail_all(disconnected())
            self._greeted.set()

    async def _chunks(self) -> AsyncIterator[bytes]:
        owed = 0.0
        while data := await self._reader.read(CHUNK):
            began = time.thread_time()
            yield data
            owed += (time.thread_time() - began) * (1 / READING_SHARE - 1)
            if owed > LEAST_PAUSE_SECONDS:
                await asyncio.sleep(min(owed, 1))
                owed = 0
            else:
                await asyncio.sleep(0)

    async def _read_frames(self) -> None:
        frames, skipped = FrameReader(), b""
        async for data in self._chunks():
            if not self._greeted.is_set():
                skipped = skipped[-len(self._greeting) :] + data
                _, greeting, data = skipped.partition(self._greeting)
                if greeting:
                    self._greeted.set()
            for frame in frames.feed(data):
                self._mux.deliver(frame)

    async def open(self, request: Event, *, own: bool = False) -> Stream:
        """Callers cannot crowd out the node's `own` few streams."""
        if self._refusal:
            raise self._refusal
        if self.closed.done() or not self._greeted.is_set():
            raise disconnected()
        if len(self._mux.streams) >= MAX_STREAMS and not own:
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
        with contextlib.closing(await self.open({**arguments, "event": operation}, own=True)) as stream:
            return await stream.receive_event("done")

    def refuse(self, error: StreamError) -> None:
        """End every stream and take no more, without the guest hearing of it."""
        self._refusal = error
        self._mux.fail_all(error)

    def close(self) -> None:
        self.closed.cancel()
