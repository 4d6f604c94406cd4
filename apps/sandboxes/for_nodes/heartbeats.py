"""Answers routine heartbeats in batches, before Django. Any that brings news goes on to `HeartbeatView`."""

import asyncio
import logging
from contextvars import Context

from django.conf import settings
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from apps.accounts import secrets
from apps.common.database import in_database
from apps.nodes import heartbeats
from apps.sandboxes.actions import pools
from apps.sandboxes.for_nodes import orders
from apps.sandboxes.models import Volume
from cubespec.messages import PROTOCOL_HEADER, PROTOCOL_VERSION, Heartbeat, HeartbeatReply

PATH = "/node/v1/heartbeat/"
BETWEEN_BATCHES = 0.03  # Of the interval between a node's heartbeats.
LARGEST_BODY = 64 << 10  # It is parsed before its token is known, and on the event loop.

log = logging.getLogger(__name__)


def answer_routine(beats: dict[str, Heartbeat]) -> dict[str, str]:
    """Replies to those that need nothing but recording. Both are by the digest of the node's token."""
    if not (nodes := heartbeats.record_routine(beats)):
        return {}
    volumes = Volume.objects.filter(node__in=list(nodes.values())).order_by()
    by_id = {node.pk: digest for digest, node in nodes.items()}
    for node_id, pk, used, deleted in volumes.values_list("node", "pk", "used", "deleted"):
        if deleted or beats[by_id[node_id]].volumes.get(pk, used) != used:
            nodes.pop(by_id[node_id], None)
    assignments, desired = orders.assignments(by_id), pools.DesiredPools()
    return {
        digest: HeartbeatReply.model_validate(
            {"assignments": assignments[node.pk], "pools": desired.of(node), "allocatable": node.allocatable}
        ).model_dump_json()
        for digest, node in nodes.items()
    }


class RoutineHeartbeats:
    """Takes requests from `BoundedBodies`, whose first message is the whole body."""

    def __init__(self, otherwise: ASGIApp) -> None:
        self._otherwise = otherwise
        self._waiting: dict[str, tuple[Heartbeat, asyncio.Future[str | None]]] = {}
        self._batching: asyncio.Task[None] | None = None

    async def _answer_batches(self) -> None:
        while batch := self._waiting:
            self._waiting, replies = {}, {}
            try:
                replies = await in_database(answer_routine, {key: it[0] for key, it in batch.items()})
            except Exception as error:
                log.warning("A batch of heartbeats is answered one by one: %r", error)
            finally:
                for digest, (_, reply) in batch.items():
                    reply.set_result(replies.get(digest))
            await asyncio.sleep(BETWEEN_BATCHES * settings.HEARTBEAT_INTERVAL.total_seconds())

    async def _reply(self, headers: Headers, body: bytes) -> str | None:
        digest = secrets.digest(secrets.from_header(headers.get("authorization", "")) or "")
        is_usual = headers.get(PROTOCOL_HEADER) == str(PROTOCOL_VERSION) and len(body) <= LARGEST_BODY
        if not is_usual or digest in self._waiting:
            return None
        try:
            heartbeat = Heartbeat.model_validate_json(body)
        except ValidationError:
            return None
        reply: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._waiting[digest] = heartbeat, reply
        if not self._batching or self._batching.done():
            self._batching = asyncio.create_task(self._answer_batches(), context=Context())
        return await asyncio.shield(reply)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (scope["method"], scope["path"]) != ("POST", PATH):
            return await self._otherwise(scope, receive, send)
        unread = [await receive()]
        if reply := await self._reply(Headers(scope=scope), unread[0]["body"]):
            return await Response(reply, media_type="application/json")(scope, receive, send)

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._otherwise(scope, replay, send)
