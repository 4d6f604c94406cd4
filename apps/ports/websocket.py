"""Passes a websocket on to a guest."""

import asyncio
import contextlib
import socket
from typing import cast

from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets import ConnectionClosed, InvalidStatus, Subprotocol, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from apps.common.errors import Refusal
from apps.ports import headers
from apps.ports.http import target_of
from apps.sandboxes.for_guests import guest
from cubespec.racing import race
from cubespec.streams import CHUNK, Kind, Stream, StreamError

MAX_MESSAGE = 16 << 20
UNSENDABLE_CODES = (1005, 1006, 1015)


async def _join(near: socket.socket, stream: Stream) -> None:
    """The client library wants a socket, so one end of a pair stands in for the tunnel."""
    loop = asyncio.get_running_loop()

    async def inwards() -> None:
        while data := await loop.sock_recv(near, CHUNK):
            await stream.send(Kind.INPUT, data)

    async def outwards() -> None:
        async for data in guest.output_until_done(stream):
            await loop.sock_sendall(near, data)

    with near, contextlib.suppress(StreamError, OSError):
        await race(inwards(), outwards())


async def _open(caller: WebSocket, far: socket.socket) -> ClientConnection:
    fields = [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, value in headers.inwards(caller)
        if name != b"host" and not name.startswith(b"sec-websocket-")
    ]
    try:
        return await connect(
            f"ws://{caller.headers['host']}{target_of(caller).decode('latin-1')}",
            sock=far,
            additional_headers=fields,
            subprotocols=cast(list[Subprotocol], caller.scope.get("subprotocols")) or None,
            user_agent_header=None,
            compression=None,
            ping_interval=None,
            open_timeout=60,
            max_size=MAX_MESSAGE,
            max_queue=1,
        )
    except InvalidStatus as refused:
        status = refused.response.status_code
        raise Refusal(
            f"The sandbox answered {status}.", status=status if 400 <= status < 600 else 502
        ) from None
    except (WebSocketException, OSError, ValueError) as error:
        raise Refusal(f"The sandbox opened no websocket: {error}", code="garbled", status=502) from None


def _sendable(code: int | None, otherwise: int) -> int:
    return otherwise if code is None or code in UNSENDABLE_CODES else code


async def forward(caller: WebSocket, stream: Stream) -> None:
    near, far = socket.socketpair()
    near.setblocking(False)
    joining = asyncio.create_task(_join(near, stream))
    try:
        async with await _open(caller, far) as inner:
            await caller.accept(inner.subprotocol)

            async def inwards() -> None:
                while (message := await caller.receive())["type"] == "websocket.receive":
                    with contextlib.suppress(ConnectionClosed):
                        await inner.send(
                            message["text"] if message.get("bytes") is None else message["bytes"]
                        )
                await inner.close(_sendable(message.get("code"), 1000), message.get("reason") or "")

            async def outwards() -> None:
                with contextlib.suppress(ConnectionClosed):
                    async for message in inner:
                        await (
                            caller.send_text(message)
                            if isinstance(message, str)
                            else caller.send_bytes(message)
                        )
                await caller.close(_sendable(inner.close_code, 1011), inner.close_reason)

            with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # The caller has left.
                await race(inwards(), outwards())
    finally:
        joining.cancel()
