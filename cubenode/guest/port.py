"""The guest's end of the channel to its node."""

import asyncio
import os
from collections.abc import Callable

from cubenode.guest.mux import HELLO, OPEN, FrameReader, Mux, MuxStream, encode_frame
from cubespec.streams import MAX_PAYLOAD, disconnected

RECONNECT_SECONDS = 0.05
READS_PER_TURN = 64  # The driver hands over one page at a time.


class Port:
    def __init__(self, device: str, on_open: Callable[[bytes, MuxStream], None]) -> None:
        self._descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK)
        self._on_open = on_open
        self._loop = asyncio.get_running_loop()
        self._frames = FrameReader()
        self._unsent = bytearray()
        self._mux = Mux(self._write, self._yield)
        self._listen()

    def _listen(self) -> None:
        self._loop.add_reader(self._descriptor, self._read)

    def _read(self) -> None:
        for _ in range(READS_PER_TURN):
            try:
                data = os.read(self._descriptor, 4096)
            except BlockingIOError:
                return
            if not data:
                # With no host the port is always readable, so it has to be polled.
                self._forget_host()
                self._loop.remove_reader(self._descriptor)
                self._loop.call_later(RECONNECT_SECONDS, self._listen)
                return
            for frame_type, stream_id, payload in self._frames.feed(data):
                if frame_type == HELLO:
                    self._forget_host()
                    self._write(encode_frame(HELLO, 0, payload))
                elif frame_type == OPEN:
                    self._on_open(payload, self._mux.add(stream_id))
                else:
                    self._mux.deliver((frame_type, stream_id, payload))

    def _forget_host(self) -> None:
        self._mux.fail_all(disconnected())
        self._unsent.clear()
        self._loop.remove_writer(self._descriptor)

    def _write(self, data: bytes) -> None:
        waiting = bool(self._unsent)
        self._unsent += data
        if not waiting:
            self._flush()

    def _flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: os.write(self._descriptor, memoryview(self._unsent)[:MAX_PAYLOAD])]
        except BlockingIOError:
            self._loop.add_writer(self._descriptor, self._flush)
        else:
            self._loop.remove_writer(self._descriptor)

    async def _yield(self) -> None:
        """Windows already bound what is unsent; this only lets other streams take a turn."""
        await asyncio.sleep(0)
