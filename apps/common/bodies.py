"""Bounds request bodies before Django sees them: it would spool any amount, from anyone."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from django.conf import settings

from apps.common.cleanup import request_scope
from apps.common.errors import Refusal

BODY_SECONDS = 120

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class UploadBroken(Refusal):
    pass


class Upload:
    """A body that is left on the wire until a view, having checked the caller, reads it."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self.read_to_end = asyncio.Event()

    @staticmethod
    def of(request: Any) -> "Upload":
        upload: Upload = request.scope["upload"]
        return upload

    async def chunks(self) -> AsyncIterator[bytes]:
        while (message := await self._receive())["type"] == "http.request":
            yield message.get("body", b"")
            if not message.get("more_body"):
                self.read_to_end.set()
                return
        raise UploadBroken("The upload ended early.")


class BoundedBodies:
    def __init__(
        self, application: Callable[..., Awaitable[None]], *, streamed_puts: str, limits: Mapping[str, int]
    ) -> None:
        """`limits` are for the paths that take more than the usual."""
        self._limits = limits
        self._application = application
        self._streamed = re.compile(streamed_puts)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if b"%00" in scope["query_string"] or "\0" in scope["path"]:  # PostgreSQL cannot even look for one.
            return await _refuse(Refusal("A path or a query must not hold a NUL character."), send)
        upload, body = None, b""
        if scope["method"] == "PUT" and self._streamed.fullmatch(scope["path"]):
            upload = Upload(receive)
        else:
            try:
                body = await _read(scope, receive, self._limits.get(scope["path"], settings.MAX_BODY_BYTES))
            except Refusal as refusal:
                return await _refuse(refusal, send)
        # DRF takes a body with no length, as a chunked one has, for empty.
        headers = [
            pair for pair in scope["headers"] if pair[0] not in (b"content-length", b"transfer-encoding")
        ]
        headers.append((b"content-length", b"%d" % len(body)))
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            if unread:
                return unread.pop()
            if upload:
                await upload.read_to_end.wait()
            return await receive()

        with request_scope():
            return await self._application({**scope, "headers": headers, "upload": upload}, replay, send)


async def _read(scope: Message, receive: Receive, limit: int) -> bytes:
    _check_length(int(dict(scope["headers"]).get(b"content-length", 0)), limit)
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):  # It is charged to nobody yet.
            async for chunk in Upload(receive).chunks():
                body += chunk
                _check_length(len(body), limit)
    except TimeoutError:
        raise Refusal(
            f"The request's body did not arrive in {BODY_SECONDS} s.", code="timeout", status=408
        ) from None
    return bytes(body)


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        message = f"The request's body is larger than the limit of {limit >> 20} MiB."
        raise Refusal(message, code="too_large", status=413)


async def _refuse(refusal: Refusal, send: Send) -> None:
    body = json.dumps(refusal.as_json()).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
