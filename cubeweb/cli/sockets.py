"""The API's websockets."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Literal
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from cubespec.streams import Kind
from cubeweb.cli.client import Client, Object
from cubeweb.cli.errors import CommandError

Write = Callable[[Kind, bytes], Awaitable[None]]


@contextlib.asynccontextmanager
async def opened(client: Client, path: str, request: Object) -> AsyncIterator[ClientConnection]:
    query = f"?{urlencode({'project': client.project})}" if client.project else ""
    url = f"ws{client.url.removeprefix('http')}/api/v1/{path}{query}"
    proxy: Literal[True] | None = None if client.is_local else True
    try:
        async with connect(
            url, additional_headers=client.headers, proxy=proxy, compression=None, ping_interval=None
        ) as socket:
            await socket.send(json.dumps(request))
            yield socket
    except BrokenPipeError:
        raise
    except (WebSocketException, OSError) as error:
        if isinstance(error, InvalidStatus) and error.response.status_code == 403:
            raise CommandError(
                "The token is unknown, expired or revoked.", code="authentication_failed"
            ) from None
        raise CommandError(f"The connection to {client.url} broke: {error}") from None


async def relay(socket: ClientConnection, read: Callable[[], Awaitable[bytes]], write: Write) -> None:
    """Pass bytes both ways until the far end is done. When the input ends, the output goes on."""

    async def send() -> None:
        with contextlib.suppress(ConnectionClosed):
            with contextlib.suppress(OSError):
                while data := await read():
                    await socket.send(data)
            await socket.send(json.dumps({"event": "end_input"}))

    sending = asyncio.create_task(send())
    try:
        while True:
            if isinstance(message := await socket.recv(), bytes):
                await write(Kind(message[0]), message[1:])
            elif (event := json.loads(message))["event"] == "error":
                raise CommandError(event["message"], code=event["code"])
            elif event["event"] in ("done", "exit"):
                return
    finally:
        sending.cancel()
