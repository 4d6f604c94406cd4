"""The database, from coroutines that no Django request surrounds."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connection

from apps.common import callers
from apps.common.threads import FairPool

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


def release() -> None:
    """Give a pooled connection back before a wait. SQLite's is kept, as it is slow to open."""
    if getattr(connection, "pool", None) and not connection.in_atomic_block:
        connection.close()


def finish_work(**_: object) -> None:
    """Call this after a request or a task. It closes a connection that had an error."""
    if connection.errors_occurred and not connection.in_atomic_block:
        connection.close()
    release()


async def in_pool(
    pool: FairPool | None,
    function: Callable[Arguments, T],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> T:
    """With no pool, in that of the present request."""

    def call() -> T:
        try:
            return function(*args, **kwargs)
        except DatabaseError:
            connection.close()
            raise
        finally:
            finish_work()

    return await asyncio.wrap_future(callers.threads(pool).submit(contextvars.copy_context().run, call))


async def in_database(
    function: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> T:
    return await in_pool(None, function, *args, **kwargs)


async def in_store(function: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
    """For work that also waits for the store, which may be slow. It has threads of its own."""
    return await in_pool(callers.STORE, function, *args, **kwargs)


async def briefly(function: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
    """As `in_database`. Outside the web process it uses the thread that waits, and so its transaction."""
    if callers.current.get():
        return await in_database(function, *args, **kwargs)

    def call() -> T:
        try:
            return function(*args, **kwargs)
        finally:
            finish_work()

    return await sync_to_async(call)()
