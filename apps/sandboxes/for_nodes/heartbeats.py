"""Answers heartbeats in batches, before Django. One that a batch cannot take goes on to `HeartbeatView`."""

import asyncio
import logging
from collections.abc import Sequence
from contextvars import Context

from django.conf import settings
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from apps.accounts import secrets
from apps.common.database import in_pool
from apps.common.threads import FairPool
from apps.nodes import certificates, heartbeats
from apps.nodes.models import Node
from apps.sandboxes.actions import held_states, pools, pressure, volumes
from apps.sandboxes.for_nodes import orders
from cubespec import tls
from cubespec.messages import OLDEST_PROTOCOL, PROTOCOL_HEADER, PROTOCOL_VERSION, Heartbeat, HeartbeatReply

PATH = "/node/v1/heartbeat/"
PROTOCOLS = [str(it) for it in range(OLDEST_PROTOCOL, PROTOCOL_VERSION + 1)]
BETWEEN_BATCHES = 0.03  # Of the interval between a node's heartbeats.
LARGEST_BODY = 64 << 10  # It is parsed before its token is known, and on the event loop.

_THREAD = FairPool("heartbeats", 1, each=1)

log = logging.getLogger(__name__)


def replies(beats: Sequence[tuple[Node, Heartbeat]]) -> list[HeartbeatReply]:
    """Act on heartbeats that have been recorded, and answer each."""
    for node, heartbeat in beats:
        if heartbeat.pressure:
            pressure.relieve_pressure(node, heartbeat)
    deleted = volumes.record_all_volumes([(node, it.volumes) for node, it in beats])
    assignments, desired = orders.assignments([node.pk for node, _ in beats]), pools.DesiredPools()
    held = held_states.names_by_node([node.pk for node, _ in beats])
    trust = list(map(tls.fingerprint, certificates.trusted()))
    return [
        HeartbeatReply.model_validate(
            {
                "assignments": assignments[node.pk],
                "deleted_volumes": deleted[node.pk],
                "held": held[node.pk],
                "pools": desired.of(node),
                "allocatable": node.allocatable,
                "trust": trust,
            }
        )
        for node, _ in beats
    ]


def answer_routine(beats: dict[str, Heartbeat]) -> dict[str, str]:
    """Both the heartbeats and the replies are by the digest of the node's token."""
    nodes = heartbeats.record_routine(beats)
    answered = replies([(node, beats[digest]) for digest, node in nodes.items()]) if nodes else []
    return {digest: reply.model_dump_json() for digest, reply in zip(nodes, answered, strict=True)}


class RoutineHeartbeats:
    """Takes requests from `BoundedBodies`, whose first message is the whole body."""

    def __init__(self, otherwise: ASGIApp) -> None:
        self._otherwise = otherwise
        self._waiting: dict[str, tuple[Heartbeat, asyncio.Future[str | None]]] = {}
        self._batching: asyncio.Task[None] | None = None

    async def _answer_batches(self) -> None:
        while batch := self._waiting:
            self._waiting, answers = {}, {}
            try:
                answers = await in_pool(_THREAD, answer_routine, {key: it[0] for key, it in batch.items()})
            except Exception as error:
                log.warning("A batch of heartbeats is answered one by one: %r", error)
            finally:
                for digest, (_, reply) in batch.items():
                    reply.set_result(answers.get(digest))
            await asyncio.sleep(BETWEEN_BATCHES * settings.HEARTBEAT_INTERVAL.total_seconds())

    async def _reply(self, headers: Headers, body: bytes) -> str | None:
        digest = secrets.digest(secrets.from_header(headers.get("authorization", "")) or "")
        is_usual = headers.get(PROTOCOL_HEADER) in PROTOCOLS and len(body) <= LARGEST_BODY
        if not is_usual or digest in self._waiting:
            return None
        try:
            heartbeat = Heartbeat.model_validate_json(body)
        except ValidationError:
            return None
        if heartbeat.pressure:  # An eviction waits for its sandbox's lock, which a batch must not.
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
