"""Streams of messages between a caller and the agent in a guest.

The guest agent carries this module, so it imports only the standard library.
"""

import asyncio
import json
import math
import select
import struct
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any

MAX_PAYLOAD = 256 * 1024
CHUNK = 64 * 1024

Event = dict[str, Any]


class Kind(IntEnum):
    """What a message holds. File contents travel as INPUT inwards and as OUTPUT outwards."""

    INPUT = 0
    OUTPUT = 1
    ERROR_OUTPUT = 2
    EVENT = 3


class StreamError(Exception):
    """The other end refused, failed or vanished. `code` is a stable word for programs."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def as_event(self) -> Event:
        return {"event": "error", "code": self.code, "message": self.message}


def garbled(detail: str) -> StreamError:
    return StreamError("garbled", f"The sandbox sent {detail}.")


def disconnected() -> StreamError:
    return StreamError("disconnected", "The connection to the sandbox was lost.")


def encode_event(event: Event) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_decoder = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)


def decode_event(payload: bytes) -> Event:
    """Parse an untrusted event, raising the error that it carries, if any."""
    try:
        event = _decoder.decode(payload.decode(errors="surrogatepass"))
    except (ValueError, RecursionError):
        raise garbled("an event that is not JSON") from None
    if not isinstance(event, dict) or not isinstance(event.get("event"), str):
        raise garbled("an event with no name")
    if event["event"] == "error":
        raise StreamError(str(event.get("code"))[:40], str(event.get("message"))[:1000])
    return event


class Stream(ABC):
    """One request and its answer. Both calls raise StreamError once the other end has closed."""

    @abstractmethod
    async def send(self, kind: Kind, payload: bytes) -> None:
        """Send one message, waiting while the other end is behind."""

    @abstractmethod
    async def receive(self) -> tuple[Kind, bytes]: ...

    @abstractmethod
    def close(self) -> None: ...

    async def send_event(self, name: str, /, **fields: Any) -> None:
        await self.send(Kind.EVENT, encode_event({**fields, "event": name}))

    async def send_bytes(self, kind: Kind, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self.send(kind, data[start : start + CHUNK])

    async def send_error(self, error: StreamError) -> None:
        await self.send(Kind.EVENT, encode_event(error.as_event()))

    async def receive_event(self, *expected: str) -> Event:
        kind, payload = await self.receive()
        if kind is not Kind.EVENT:
            raise garbled("data in place of an event")
        event = decode_event(payload)
        if expected and event["event"] not in expected:
            raise garbled(f"another event than {' or '.join(expected)}")
        return event


class SocketStream(Stream):
    """A stream with a connection of its own, as between the control plane and a node's gateway."""

    HEADER = struct.Struct("!BI")

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def send(self, kind: Kind, payload: bytes) -> None:
        if len(payload) > MAX_PAYLOAD:
            raise StreamError("too_large", f"A message may hold at most {MAX_PAYLOAD} bytes.")
        if self._writer.is_closing():
            raise disconnected()
        try:
            self._writer.write(self.HEADER.pack(kind, len(payload)) + payload)
            await self._writer.drain()
        except OSError:
            raise disconnected() from None

    async def receive(self) -> tuple[Kind, bytes]:
        try:
            kind, length = self.HEADER.unpack(await self._reader.readexactly(self.HEADER.size))
            if kind > Kind.EVENT or length > MAX_PAYLOAD:
                raise garbled("a malformed message")
            return Kind(kind), await self._reader.readexactly(length)
        except (asyncio.IncompleteReadError, OSError):
            raise disconnected() from None

    def other_end_left(self) -> bool:
        """True even while what it sent is still unread."""
        if self._writer.is_closing():
            return True
        poll = select.poll()
        poll.register(self._writer.get_extra_info("socket").fileno(), select.POLLRDHUP)
        return bool(poll.poll(0))

    def close(self) -> None:
        self._writer.transport.abort()  # An orderly close would wait for a reader that may never read.
