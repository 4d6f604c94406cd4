"""Lets a view wait without its thread: it returns a `Later`, which `Handler` carries on with."""

from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import async_to_sync
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase

from apps.common.database import release

Outcome = Callable[[], Any]  # Returns the work's result, or raises its error.
Finish = Callable[[HttpRequest, Outcome], HttpResponseBase]
Answering = Callable[[HttpRequest], HttpResponseBase]


class Later(HttpResponse):
    """`work` runs on the event loop. Then `finish` runs as a view does, and may return another `Later`."""

    def __init__(self, work: Callable[[], Awaitable[Any]], finish: Finish) -> None:
        super().__init__()
        self.work, self.finish = work, finish


async def outcome_of(work: Callable[[], Awaitable[Any]]) -> Outcome:
    try:
        result = await work()
    except Exception as caught:
        error = caught

        def fail() -> None:
            raise error

        return fail
    return lambda: result


def wait_in_thread(answer: Answering) -> Answering:
    """The last middleware. It does the waiting under any handler but ours, such as Django's test client."""

    def answered(request: HttpRequest) -> HttpResponseBase:
        response = answer(request)
        while isinstance(response, Later) and not hasattr(request, "continuation"):
            release()
            response = response.finish(request, async_to_sync(outcome_of)(response.work))
        return response

    return answered
