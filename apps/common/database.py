"""The database, from coroutines that no Django request surrounds."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connection

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_threads = ThreadPoolExecutor(8, "database")


def release() -> None:
    """Give a pooled connection back before a wait. SQLite's is kept, as it is slow to open."""
    if getattr(connection, "pool", None) and not connection.in_atomic_block:
        connection.close()


def finish_work(**_: object) -> None:
    """Call this after a request or a task. It closes a connection that had an error."""
    if connection.errors_occurred and not connection.in_atomic_block:
        connection.close()
    release()


async def in_database(
    function: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> T:
    def call() -> T:
        try:
            return function(*args, **kwargs)
        except DatabaseError:
            connection.close()
            raise
        finally:
            release()

    return await sync_to_async(call, thread_sensitive=False, executor=_threads)()


async def briefly(function: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
    """On the thread of the view that waits, if there is one. It keeps no pooled connection afterwards."""

    def call() -> T:
        try:
            return function(*args, **kwargs)
        finally:
            finish_work()

    return await sync_to_async(call)()
