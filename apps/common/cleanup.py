"""Closes what a request opened, however it ends. Django may drop a streaming answer without starting it."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar


class _Request:
    def __init__(self) -> None:
        self.ended = False
        self.closers: list[Callable[[], object]] = []


_current: ContextVar[_Request] = ContextVar("request")


@contextlib.contextmanager
def request_scope() -> Iterator[None]:
    token = _current.set(request := _Request())
    try:
        yield
    finally:
        _current.reset(token)
        request.ended = True
        for close in request.closers:
            close()


def when_request_ends(close: Callable[[], object]) -> None:
    """Call it from the event loop. A view's thread may still be running after its request has ended."""
    if (request := _current.get(None)) and request.ended:
        close()
    elif request:
        request.closers.append(close)
