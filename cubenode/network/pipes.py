"""The ends of relayed connections, and the passing of bytes between two of them."""

import asyncio
import contextlib
import socket
import struct
from typing import Protocol

from cubespec.racing import together
from cubespec.streams import StreamError

READ_BYTES = 256 << 10
SO_ORIGINAL_DST = 80
RESET_ON_CLOSE = struct.pack("ii", 1, 0)
BROKEN = (OSError, StreamError)


class Pipe(Protocol):
    async def read(self) -> bytes | None:
        """None at its end."""

    async def write(self, data: bytes | None) -> None:
        """None ends it, in this direction."""

    async def finish(self) -> None:
        """Close it once all that was written has arrived."""

    def abort(self) -> None:
        """Close it at once. After `finish` this does nothing."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def over(cls, own: socket.socket, **tls: object) -> "Connection":
        """For a socket that was accepted. It takes the arguments of `connect_accepted_socket`."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(READ_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, own, **tls)  # type: ignore[arg-type]
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    async def read(self) -> bytes | None:
        return await self.reader.read(READ_BYTES) or None

    async def write(self, data: bytes | None) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        if data is not None:
            self.writer.write(data)
            await self.writer.drain()
        elif self.writer.can_write_eof():
            self.writer.write_eof()
        else:
            self.writer.close()

    async def finish(self) -> None:
        self.writer.close()
        await self.writer.wait_closed()

    def abort(self) -> None:
        """With a reset, so that its reader does not take what it got for all."""
        if not self.writer.is_closing() and (own := self.writer.get_extra_info("socket")):
            with contextlib.suppress(OSError):
                own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        self.writer.transport.abort()


def original_destination(accepted: socket.socket) -> tuple[str, int]:
    """Of a connection that the firewall redirected."""
    port, address = struct.unpack_from("!2xH4s", accepted.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16))
    return socket.inet_ntoa(address), port


async def pump(source: Pipe, sink: Pipe) -> None:
    """A sink that has stopped reading may still have an answer on its way, so that is no error here."""
    while True:
        data = await source.read()
        try:
            await sink.write(data)
        except BROKEN:
            return
        if data is None:
            return


async def splice(one: Pipe, other: Pipe) -> None:
    try:
        with contextlib.suppress(*BROKEN):
            await together(pump(one, other), pump(other, one))
            await together(one.finish(), other.finish())
    finally:
        one.abort()
        other.abort()
