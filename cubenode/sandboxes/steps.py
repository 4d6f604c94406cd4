"""Runs the named steps of a set-up or a teardown, and times them."""

import inspect
import logging
import time
from collections.abc import Callable, Iterable

Step = Callable[[], object]  # A function or a coroutine function, which is named for what it does.

SLOW_SECONDS = 10

log = logging.getLogger(__name__)


async def _run(step: Step) -> None:
    began = time.monotonic()
    try:
        if inspect.isawaitable(result := step()):
            await result
    finally:
        seconds = time.monotonic() - began
        level = logging.INFO if seconds >= SLOW_SECONDS else logging.DEBUG
        log.log(level, "The step %s took %.3f s", step.__name__, seconds)


async def run_until_one_fails(steps: Iterable[Step]) -> None:
    for step in steps:
        try:
            await _run(step)
        except Exception as error:
            log.info("The step %s failed: %s", step.__name__, error)
            raise


async def run_all(steps: Iterable[Step]) -> dict[str, Exception]:
    """Returns the error of each step that failed, by the step's name."""
    errors = {}
    for step in steps:
        try:
            await _run(step)
        except Exception as error:
            log.warning("The step %s failed: %s", step.__name__, error)
            errors[step.__name__] = error
    return errors
