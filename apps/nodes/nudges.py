"""Tells nodes which sandboxes to look at. Each node listens on a stream of its own, and never sees Redis."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextvars import Context

from apps.common import live
from apps.common.database import in_database
from apps.nodes.models import Node

GROUP = "nudges"
KEEPALIVE_SECONDS = 10
BACKLOG = 1000  # The next heartbeat makes up for what a slow node misses.


def send(sandbox_ids: Mapping[int, Sequence[str]]) -> None:
    """By node, in one message however many those are. With no ids, a node's token is checked again."""
    if sandbox_ids:
        live.send(GROUP, {"nodes": list(sandbox_ids.items())})


class _Switchboard:
    """One subscription for all of a process's nodes, so that each message is read once."""

    def __init__(self) -> None:
        self._lines: dict[int, set[asyncio.Queue[list[str]]]] = defaultdict(set)
        self._listening: asyncio.Task[None] | None = None

    def _pass_on(self, message: live.Change) -> None:
        for node_id, sandbox_ids in message["nodes"]:
            for line in self._lines.get(node_id, ()):
                with contextlib.suppress(asyncio.QueueFull):
                    line.put_nowait(sandbox_ids)

    async def _listen(self) -> None:
        async with live.subscription(GROUP, self._pass_on):
            await asyncio.Event().wait()

    @contextlib.contextmanager
    def line(self, node_id: int) -> "Iterator[asyncio.Queue[list[str]]]":
        if not self._listening or self._listening.done():
            self._listening = asyncio.create_task(self._listen(), context=Context())
        line: asyncio.Queue[list[str]] = asyncio.Queue(BACKLOG)
        self._lines[node_id].add(line)
        try:
            yield line
        finally:
            self._lines[node_id].remove(line)


_switchboard = _Switchboard()


async def stream(node: Node) -> AsyncIterator[bytes]:
    """Lines of ids, and blank ones to show that it lives. It ends when the node's token does."""
    still_valid = Node.objects.filter(pk=node.pk, token_digest=node.token_digest).exists
    with _switchboard.line(node.pk) as line:
        yield b"\n"
        while True:
            try:
                sandbox_ids = await asyncio.wait_for(line.get(), KEEPALIVE_SECONDS)
            except TimeoutError:
                sandbox_ids = []
            if not sandbox_ids and not await in_database(still_valid):
                return
            yield " ".join(sandbox_ids).encode() + b"\n"
