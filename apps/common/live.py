"""Tells listeners of changes, once those are committed. Any message may be lost, so listeners also poll."""

import asyncio
import contextlib
import functools
import logging
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from channels.layers import get_channel_layer
from django.db import transaction
from redis import ConnectionError as RedisConnectionError
from redis import RedisError

KINDS = "kinds"
RESUBSCRIBE_SECONDS = 1
BACKLOG = 10_000
BETWEEN_NOTICES_SECONDS = 0.05

log = logging.getLogger(__name__)

Change = dict[str, Any]


def send(group: str, change: Change) -> None:
    transaction.on_commit(lambda: _outbox().put_nowait((group, {"type": "change", **change})), robust=True)


def touch(kind: str) -> None:
    """Say only that something of this kind has changed. A burst of these becomes a few messages."""
    transaction.on_commit(lambda: _touched().put(kind), robust=True)


@functools.cache
def _outbox() -> "queue.Queue[tuple[str, Change]]":
    """One thread keeps one connection, where `async_to_sync` would open one for each message."""
    outbox: queue.Queue[tuple[str, Change]] = queue.Queue(BACKLOG)

    def deliver() -> None:
        # Commands such as `migrate` run on a stopped cluster, where there is no Redis and nobody listens.
        was_delivered = False
        with asyncio.Runner() as runner:
            while True:
                group, change = outbox.get()
                try:
                    runner.run(get_channel_layer().group_send(group, change))
                    was_delivered = True
                except (RedisConnectionError, OSError) as error:
                    if was_delivered:
                        log.warning("Live updates are dropped until Redis is back: %s", error)
                    was_delivered = False
                except Exception as error:
                    log.warning("A live update was dropped: %s", error)

    threading.Thread(target=deliver, name="live", daemon=True).start()
    return outbox


@functools.cache
def _touched() -> "queue.SimpleQueue[str]":
    touched: queue.SimpleQueue[str] = queue.SimpleQueue()

    def gather() -> None:
        while True:
            kinds = {touched.get(), *(touched.get() for _ in range(touched.qsize()))}
            with contextlib.suppress(queue.Full):
                _outbox().put_nowait((KINDS, {"type": "change", "news": [(it, None) for it in kinds]}))
            time.sleep(BETWEEN_NOTICES_SECONDS)

    threading.Thread(target=gather, name="live kinds", daemon=True).start()
    return touched


@contextlib.asynccontextmanager
async def subscription(group: str, take: Callable[[Change], None]) -> AsyncIterator[None]:
    subscribed = asyncio.Event()

    async def follow() -> None:
        layer = get_channel_layer()
        channel = await layer.new_channel()
        await layer.group_add(group, channel)
        subscribed.set()
        try:
            while True:
                take(await layer.receive(channel))
        finally:
            await layer.group_discard(group, channel)

    async def receive() -> None:
        while True:
            try:
                await follow()
            except (RedisError, OSError):
                pass
            except Exception:
                log.exception("The subscription to %s failed", group)
            subscribed.set()
            if (task := asyncio.current_task()) and task.cancelling():
                return
            await asyncio.sleep(RESUBSCRIBE_SECONDS)

    receiver = asyncio.create_task(receive())
    try:
        await subscribed.wait()
        yield
    finally:
        receiver.cancel()
        await asyncio.gather(receiver, return_exceptions=True)
