"""Django under ASGI, with each request in one thread from its first middleware to its last.

Django's own handler starts a thread and a database connection for each request, and passes between that
thread and the event loop twice for each middleware. That is most of the time of a small request.
"""

import asyncio
import contextlib
import io
from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from apps.common.database import in_database
from apps.common.later import Answering, Finish, Later, Outcome, outcome_of


class Handler(ASGIHandler):
    """Takes requests from `BoundedBodies`, whose first message is the whole body."""

    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    def _get_response(self, request: Any) -> HttpResponseBase:
        if request.continuation:
            response: HttpResponseBase = request.continuation(request)
            return response
        return super()._get_response(request)  # type: ignore[misc, no-any-return]

    def _answer(self, scope: Any, body: bytes, continuation: Answering | None = None) -> HttpResponseBase:
        request, refusal = self.create_request(scope, io.BytesIO(body))
        if request is None:
            assert refusal
            return refusal
        vars(request)["continuation"] = continuation
        return self.get_response(request)

    async def _respond(self, scope: Any, body: bytes, send: Callable[..., Any]) -> None:
        response = await in_database(self._answer, scope, body)
        while isinstance(response, Later):
            work, finish = response.work, response.finish
            del response  # It refers to the request, which is large. Thousands may be waiting.
            outcome = await outcome_of(work)
            response = await in_database(self._answer, scope, body, partial(_finished, finish, outcome))
        with contextlib.closing(response):
            await self.send_response(response, send)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        body = (await receive())["body"]
        tasks = asyncio.create_task(self._respond(scope, body, send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)  # Or until the caller leaves.
        finally:
            for task in tasks:
                task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await tasks[0]


def _finished(finish: Finish, outcome: Outcome, request: HttpRequest) -> HttpResponseBase:
    return finish(request, outcome)
