"""One HTTP exchange with a guest, over a tunnel through its agent."""

import contextlib
from collections.abc import AsyncIterator

import h11
from starlette.requests import HTTPConnection, Request
from starlette.types import Send

from apps.common.errors import Refusal
from apps.ports import headers
from apps.sandboxes.for_guests import guest
from cubespec.racing import race
from cubespec.streams import Kind, Stream, StreamError, garbled


def target_of(caller: HTTPConnection) -> bytes:
    query: bytes = caller.scope["query_string"]
    return bytes(caller.scope["raw_path"]) + (b"?" + query if query else b"")


class Exchange:
    def __init__(self, method: str, target: bytes, fields: headers.Headers) -> None:
        self._connection = h11.Connection(h11.CLIENT)
        try:
            request = h11.Request(method=method, target=target, headers=[*fields, (b"connection", b"close")])
            self.head = self._connection.send(request)
        except h11.LocalProtocolError as error:
            raise Refusal(f"The request cannot be passed on: {error}") from None

    def encode(self, data: bytes | None) -> bytes:
        """A piece of the body, or with None its end."""
        return self._connection.send(h11.EndOfMessage() if data is None else h11.Data(data))

    async def relay_answer(self, received: AsyncIterator[bytes], send: Send) -> None:
        """Raises if it is cut short, so that it never looks whole."""
        while True:
            try:
                event = self._connection.next_event()
            except h11.RemoteProtocolError:
                raise garbled("no whole HTTP answer on that port") from None
            if event is h11.NEED_DATA:
                self._connection.receive_data(await anext(received, b""))
            elif isinstance(event, h11.Response) and event.status_code < 600:
                fields = headers.outwards(event.headers)
                await send({"type": "http.response.start", "status": event.status_code, "headers": fields})
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
            elif isinstance(event, h11.EndOfMessage):
                return await send({"type": "http.response.body"})
            elif not isinstance(event, h11.InformationalResponse):
                raise garbled("no HTTP answer on that port")


async def until_caller_leaves(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def forward(request: Request, target: bytes, stream: Stream, send: Send) -> None:
    """Both ways at once, since a server may answer before it has read all."""
    is_chunked = "transfer-encoding" in request.headers
    fields = headers.inwards(request) + [(b"transfer-encoding", b"chunked")] * is_chunked
    exchange = Exchange(request.method, target, fields)

    async def inwards() -> None:
        with contextlib.suppress(StreamError):
            await stream.send_bytes(Kind.INPUT, exchange.head)
            async for chunk in request.stream():
                await stream.send_bytes(Kind.INPUT, exchange.encode(chunk) if chunk else b"")
            await stream.send_bytes(Kind.INPUT, exchange.encode(None))
        await until_caller_leaves(request)

    await race(
        inwards(), exchange.relay_answer((it async for it in guest.output_until_done(stream) if it), send)
    )
