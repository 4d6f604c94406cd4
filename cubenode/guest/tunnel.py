"""A TCP connection to one of the sandbox's own ports, which needs no network outside it."""

import asyncio
import contextlib

from cubespec.streams import CHUNK, Event, Kind, Stream, StreamError


async def _open(addresses: list[str], port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses:
        with contextlib.suppress(OSError):
            return await asyncio.open_connection(address, port)
    raise StreamError("port_closed", f"Nothing listens on port {port}.")


async def connect(request: Event, stream: Stream, own_address: str) -> None:
    reader, writer = await _open(["127.0.0.1", "::1", own_address], request["port"])

    async def inwards() -> None:
        with contextlib.suppress(OSError, StreamError):
            while (message := await stream.receive())[0] is Kind.INPUT:
                writer.write(message[1])
                await writer.drain()
            writer.write_eof()

    sending = asyncio.create_task(inwards())
    try:
        await stream.send_event("opened")
        with contextlib.suppress(OSError):
            while data := await reader.read(CHUNK):
                await stream.send(Kind.OUTPUT, data)
        await stream.send_event("done")
    finally:
        sending.cancel()
        writer.close()
