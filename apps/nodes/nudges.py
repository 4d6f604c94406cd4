"""Tells nodes which sandboxes to look at. Each node listens on a stream of its own, and never sees Redis."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Mapping, Sequence

from apps.common.database import in_database
from apps.common.subscriptions import Subscriptions
from apps.nodes.models import Node

KEEPALIVE_SECONDS = 10
BEATS_BETWEEN_CHECKS = 12  # For a revocation whose notice was lost. Until then, the node hears only ids.

_nudges: Subscriptions[int] = Subscriptions("nudges")


def send(sandbox_ids: Mapping[int, Sequence[str]]) -> None:
    """Send each node the ids of its sandboxes. An empty list only has its token checked again."""
    _nudges.send(sandbox_ids.items())


async def stream(node: Node) -> AsyncIterator[bytes]:
    """Lines of ids, and blank ones to show that it lives. It ends when the node's token does."""
    still_valid = Node.objects.filter(pk=node.pk, token_digest=node.token_digest).exists
    async with _nudges.line(node.pk) as line:
        yield b"\n"
        for beat in itertools.count(1):
            try:
                sandbox_ids = await asyncio.wait_for(line.get(), KEEPALIVE_SECONDS)
                is_doubted = not sandbox_ids
            except TimeoutError:
                sandbox_ids, is_doubted = [], False
            if (is_doubted or beat % BEATS_BETWEEN_CHECKS == 0) and not await in_database(still_valid):
                return
            yield " ".join(sandbox_ids).encode() + b"\n"
