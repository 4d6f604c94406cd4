"""Blocking and competing work on the event loop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Let the work end before a cancellation takes effect, so that clean-up never races with it."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await future
        raise


async def finish(function: Callable[..., T], *arguments: object, executor: Executor | None = None) -> T:
    """Run a function in a thread, uninterrupted."""
    return await uninterrupted(asyncio.get_running_loop().run_in_executor(executor, function, *arguments))


async def race(*work: Coroutine[None, None, object]) -> None:
    """End as the first of these ends, and cancel the others."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0].pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def together(*work: Coroutine[None, None, T]) -> list[T]:
    """Like `gather`, but a failure ends the others before it is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
