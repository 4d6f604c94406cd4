"""Blocking work beside the event loop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Let the work end before a cancellation takes effect, so that clean-up never races with it."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():  # However often it is cancelled again.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        if not future.cancelled():
            future.exception()  # The cancellation is what the caller hears of.
        raise


async def finish(function: Callable[..., T], *arguments: object, executor: Executor | None = None) -> T:
    """Run a function in a thread, uninterrupted."""
    return await uninterrupted(asyncio.get_running_loop().run_in_executor(executor, function, *arguments))
