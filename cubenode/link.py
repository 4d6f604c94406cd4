"""`python -m cubenode.link SOCKET HOST PORT`: carries a joined node's calls out of its network namespace.

It passes bytes on unread. The worker itself speaks TLS.
"""

import asyncio
import contextlib
import functools
import sys

import uvloop

from cubespec import tls
from cubespec.racing import race

CONNECT_SECONDS = 10
READ_BYTES = 256 << 10


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while data := await source.read(READ_BYTES):
        sink.write(data)
        await sink.drain()


async def _carry(host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, RuntimeError):
        answers, calls = await asyncio.wait_for(asyncio.open_connection(host, port), CONNECT_SECONDS)
        with contextlib.closing(calls):
            tls.keep_alive(calls.get_extra_info("socket"))
            await race(_copy(reader, calls), _copy(answers, writer))


async def _serve(path: str, host: str, port: str) -> None:
    server = await asyncio.start_unix_server(functools.partial(_carry, host, int(port)), path, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
