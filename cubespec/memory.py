"""Keeps a process that runs for months as small as what it uses."""

import asyncio
import ctypes
import gc

RELEASE_SECONDS = 60
# For the environment that such a process starts with. glibc would keep freed memory for each thread.
MALLOC_VARIABLES = {"MALLOC_ARENA_MAX": "1"}


def release_unused() -> None:
    """Python seldom collects old cycles, and glibc keeps the gaps that freed buffers leave in its heap."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


async def keep_releasing_unused() -> None:
    gc.freeze()  # So that a collection does not go through all that was imported.
    while True:
        await asyncio.sleep(RELEASE_SECONDS)
        release_unused()
