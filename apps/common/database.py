"""The database, from coroutines that no Django request surrounds."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connection

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

# Each keeps its connection, which is quicker than one for every call.
_threads = ThreadPoolExecutor(8, "database")


async def in_database(
    function: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> T:
    def call() -> T:
        try:
            return function(*args, **kwargs)
        except DatabaseError:
            connection.close()
            raise

    return await sync_to_async(call, thread_sensitive=False, executor=_threads)()
