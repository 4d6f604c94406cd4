"""Tells listeners of changed objects, once the change is committed. Any message may be lost."""

import asyncio
import contextlib
import functools
import logging
import queue
import threading
from collections.abc import AsyncIterator, Iterable
from typing import Any

from channels.layers import get_channel_layer
from django.db import transaction

NODES = "nodes"
BACKLOG = 10_000

log = logging.getLogger(__name__)

Change = dict[str, Any]


def project_group(project_id: int) -> str:
    return f"project.{project_id}"


def publish(group: str, kind: str, objects: Iterable[Any]) -> None:
    """Send whole objects. Each has a `version`, by which a listener drops what is stale."""
    change = {"type": "objects.changed", "kind": kind, "objects": list(objects)}
    transaction.on_commit(lambda: _outbox().put_nowait((group, change)), robust=True)


@functools.cache
def _outbox() -> "queue.Queue[tuple[str, Change]]":
    """One thread keeps one connection, where `async_to_sync` would open one for each message."""
    outbox: queue.Queue[tuple[str, Change]] = queue.Queue(BACKLOG)

    def deliver() -> None:
        with asyncio.Runner() as runner:
            while True:
                group, change = outbox.get()
                try:
                    runner.run(get_channel_layer().group_send(group, change))
                except Exception as error:
                    log.warning("A live update was dropped: %s", error)

    threading.Thread(target=deliver, name="live", daemon=True).start()
    return outbox


@contextlib.asynccontextmanager
async def listen(group: str) -> AsyncIterator["asyncio.Queue[Change]"]:
    """The group's changes from now on. While Redis is down there are none, so callers also poll."""
    changes: asyncio.Queue[Change] = asyncio.Queue()
    subscribed = asyncio.Event()

    async def receive() -> None:
        layer = get_channel_layer()
        try:
            channel = await layer.new_channel()
            await layer.group_add(group, channel)
        finally:
            subscribed.set()
        try:
            while True:
                changes.put_nowait(await layer.receive(channel))
        finally:
            await layer.group_discard(group, channel)

    receiver = asyncio.create_task(receive())
    try:
        await subscribed.wait()
        yield changes
    finally:
        receiver.cancel()
        await asyncio.gather(receiver, return_exceptions=True)
