"""Many flow-controlled streams over the one serial channel. Host and guest both use this module.

A frame is START, type, stream id, length, payload, END. Zero bytes between frames mean nothing, so a
host that takes over from one that died mid-frame sends PADDING: it completes the torn frame, which then
lacks its END and is dropped.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from cubespec.streams import MAX_PAYLOAD, Kind, Stream, StreamError, disconnected, garbled

START, END = 0xCB, 0xBC
HEADER = struct.Struct("!BBII")
HELLO, OPEN, CREDIT, CLOSE = 16, 17, 18, 19  # Lower types are messages, numbered as in Kind.
PADDING = bytes(HEADER.size + MAX_PAYLOAD + 1)

WINDOW = 2 * MAX_PAYLOAD
MESSAGE_COST = 128  # Charged for each message, so that a window also bounds their number.
MAX_STREAMS = 256

Frame = tuple[int, int, bytes]


def encode_frame(frame_type: int, stream_id: int, payload: bytes = b"") -> bytes:
    return b"".join((HEADER.pack(START, frame_type, stream_id, len(payload)), payload, bytes([END])))


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Yield each whole frame. Garbage is skipped, and no more than one frame is ever held."""
        buffer = self._buffer
        buffer += data
        while (start := buffer.find(START)) >= 0:
            del buffer[:start]
            if len(buffer) < HEADER.size:
                return
            _, frame_type, stream_id, length = HEADER.unpack_from(buffer)
            if length > MAX_PAYLOAD:
                del buffer[: HEADER.size]
                continue
            end = HEADER.size + length
            if len(buffer) <= end:
                return
            payload, whole = bytes(buffer[HEADER.size : end]), buffer[end] == END
            del buffer[: end + 1]
            if whole:
                yield frame_type, stream_id, payload
        buffer.clear()


class Mux:
    """The streams of one connection."""

    def __init__(self, write: Callable[[bytes], None], drain: Callable[[], Awaitable[None]]) -> None:
        self.write = write
        self.drain = drain
        self.streams: dict[int, MuxStream] = {}

    def add(self, stream_id: int) -> "MuxStream":
        stream = self.streams[stream_id] = MuxStream(self, stream_id)
        return stream

    def deliver(self, frame: Frame) -> None:
        frame_type, stream_id, payload = frame
        if stream := self.streams.get(stream_id):
            stream.deliver(frame_type, payload)

    def fail_all(self, error: StreamError) -> None:
        for stream in list(self.streams.values()):
            stream.fail(error)


class MuxStream(Stream):
    def __init__(self, mux: Mux, stream_id: int) -> None:
        self._mux = mux
        self._id = stream_id
        self._inbox: deque[tuple[Kind, bytes]] = deque()
        self._may_send = WINDOW
        self._may_receive = WINDOW
        self._consumed = 0
        self._error: StreamError | None = None
        self._changed = asyncio.Event()
        self.ended = asyncio.Event()

    def deliver(self, frame_type: int, payload: bytes) -> None:
        if frame_type == CLOSE:
            self.fail(disconnected())
        elif frame_type == CREDIT:
            self._may_send = min(WINDOW, self._may_send + int.from_bytes(payload[:4]))
        elif frame_type <= Kind.EVENT:
            self._may_receive -= len(payload) + MESSAGE_COST
            if self._may_receive < 0:
                self._close(garbled("more than it was allowed to"))
            else:
                self._inbox.append((Kind(frame_type), payload))
        self._changed.set()

    def fail(self, error: StreamError) -> None:
        """End the stream. What has arrived can still be received."""
        if self._error is None:
            self._error = error
            del self._mux.streams[self._id]
            self._changed.set()
            self.ended.set()

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._changed.clear()
        await self._changed.wait()

    async def wait_for_room(self, size: int) -> None:
        """Until a message of this size would be sent at once."""
        while self._error or self._may_send < size + MESSAGE_COST:
            await self._wait()

    async def send(self, kind: Kind, payload: bytes) -> None:
        await self.wait_for_room(len(payload))
        self._may_send -= len(payload) + MESSAGE_COST
        self._mux.write(encode_frame(kind, self._id, payload))
        await self._mux.drain()

    async def receive(self) -> tuple[Kind, bytes]:
        while not self._inbox:
            await self._wait()
        kind, payload = self._inbox.popleft()
        self._consumed += len(payload) + MESSAGE_COST
        if self._consumed >= WINDOW // 4 and not self._error:
            self._mux.write(encode_frame(CREDIT, self._id, self._consumed.to_bytes(4)))
            self._may_receive += self._consumed
            self._consumed = 0
        return kind, payload

    def _close(self, error: StreamError) -> None:
        if self._error is None:
            self._mux.write(encode_frame(CLOSE, self._id))
            self.fail(error)

    def close(self) -> None:
        self._close(disconnected())
