"""Django under ASGI, with each request in one thread from its first middleware to its last.

Django's own handler starts a thread and a database connection for each request, and passes between that
thread and the event loop twice for each middleware. That is most of the time of a small request.
"""

import asyncio
import contextlib
import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.db import connections
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from apps.common.database import finish_work

IDLE_THREADS = 16


class Handler(ASGIHandler):
    """Takes requests from `BoundedBodies`, whose first message is the whole body."""

    def __init__(self) -> None:
        self.load_middleware(is_async=False)
        self._idle: list[ThreadPoolExecutor] = []

    @contextlib.contextmanager
    def _thread(self) -> Iterator[ThreadPoolExecutor]:
        """There is no limit, since a view may wait for minutes. One that may still be busy is not reused."""
        thread = self._idle.pop() if self._idle else ThreadPoolExecutor(1, "request")
        is_kept = False
        try:
            yield thread
            is_kept = len(self._idle) < IDLE_THREADS
        finally:
            if is_kept:
                self._idle.append(thread)
            else:
                thread.submit(connections.close_all)
                thread.shutdown(wait=False)

    def _answer(self, request: HttpRequest) -> HttpResponseBase:
        try:
            return self.get_response(request)
        finally:
            finish_work()

    async def _respond(self, request: HttpRequest, send: Callable[..., Any]) -> None:
        with self._thread() as thread:
            response = await sync_to_async(self._answer, thread_sensitive=False, executor=thread)(request)
        with contextlib.closing(response):
            await self.send_response(response, send)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request, refusal = self.create_request(scope, io.BytesIO((await receive())["body"]))
        if request is None:
            assert refusal
            await self.send_response(refusal, send)
            return
        tasks = asyncio.create_task(self._respond(request, send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)  # Or until the caller leaves.
        finally:
            for task in tasks:
                task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await tasks[0]
