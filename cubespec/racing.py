"""Coroutines that compete, or that must all succeed."""

import asyncio
from collections.abc import Coroutine
from typing import TypeVar

T = TypeVar("T")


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
