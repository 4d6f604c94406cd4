"""The console's websocket: a snapshot of nodes and sandboxes, then each change."""

import asyncio
import contextlib
from typing import Any

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer

from apps.accounts.actors import Actor
from apps.accounts.sockets import identify
from apps.common import live
from apps.nodes.models import Node
from apps.nodes.serializers import NodeSerializer
from apps.sandboxes.models import Sandbox
from apps.sandboxes.serializers import SandboxSerializer
from apps.sandboxes.states import State

NEWEST_SANDBOXES = 500
# Redis drops messages silently while it restarts, and roles change, so both are looked at again.
RESYNC_SECONDS = 10
LOGGED_OUT = 4401


def _groups(actor: Actor) -> set[str]:
    return {live.NODES, *map(live.project_group, actor.projects().values_list("pk", flat=True))}


def _snapshot(actor: Actor) -> dict[str, Any]:
    sandboxes = Sandbox.objects.filter(project__in=actor.projects()).exclude(state=State.DELETED)
    newest = sandboxes.select_related("project", "template", "template_version", "node").reverse()[
        :NEWEST_SANDBOXES
    ]
    return {
        "type": "snapshot",
        "nodes": NodeSerializer(Node.objects.prefetch_related("taints"), many=True).data,
        "sandboxes": SandboxSerializer(newest, many=True).data,
        "sandbox_count": sandboxes.count(),
    }


class LiveConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    _ticker: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        self.groups: list[str] = []  # Channels leaves these when the socket closes.
        # Changes wait while a snapshot is made, so none that is newer can be overwritten by it.
        self._turn = asyncio.Lock()
        if not await identify(self.scope):
            await self.close()
            return
        await self.accept()
        self._ticker = asyncio.create_task(self._keep_in_sync())

    async def _keep_in_sync(self) -> None:
        try:
            while actor := await identify(self.scope):
                async with self._turn:
                    await self._subscribe(await database_sync_to_async(_groups)(actor))
                    await self.send_json(await database_sync_to_async(_snapshot)(actor))
                await asyncio.sleep(RESYNC_SECONDS)
            await self.close(LOGGED_OUT)
        except Exception:
            with contextlib.suppress(Exception):  # The page connects again.
                await self.close()

    async def _subscribe(self, groups: set[str]) -> None:
        for group in set(self.groups) - groups:
            await self.channel_layer.group_discard(group, self.channel_name)
        for group in groups:
            await self.channel_layer.group_add(group, self.channel_name)
        self.groups = list(groups)

    async def objects_changed(self, change: live.Change) -> None:
        async with self._turn:
            await self.send_json({"type": "changed", "kind": change["kind"], "objects": change["objects"]})

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """The page has nothing to say."""

    async def disconnect(self, code: int) -> None:
        if self._ticker:
            self._ticker.cancel()
