"""What every ASGI application in front of Django does around a request."""

import contextlib
from collections.abc import AsyncIterator, Callable

from django.db import InterfaceError, OperationalError
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from apps.common.cleanup import request_scope
from apps.common.errors import Refusal, refusal_for
from cubespec.streams import StreamError


@contextlib.asynccontextmanager
async def answering(
    scope: Scope, receive: Receive, send: Send, word: Callable[[Refusal], Response]
) -> AsyncIterator[Send]:
    """A refusal is answered. Once an answer has begun it is left unfinished, which aborts the connection."""
    has_begun = False

    async def watched(message: Message) -> None:
        nonlocal has_begun
        has_begun = True
        await send(message)

    with request_scope(), contextlib.suppress(ClientDisconnect):
        try:
            yield watched
        except (Refusal, StreamError, OperationalError, InterfaceError) as error:
            if not has_begun:
                await word(refusal_for(error))(scope, receive, send)


def as_response(refusal: Refusal, scope: Scope, headers: dict[str, str] | None = None) -> Response:
    body = refusal.as_json()
    body |= {"code": refusal.status} if scope["path"].startswith("/e2b/") else {}  # The SDK takes a number.
    return JSONResponse(body, refusal.status, headers)
