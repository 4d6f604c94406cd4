"""Finding a sandbox for a caller, and waiting for it to change."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from asgiref.sync import sync_to_async

from apps.accounts.actors import Actor
from apps.common import live
from apps.common.database import release
from apps.common.errors import Missing
from apps.sandboxes.models import Sandbox
from apps.sandboxes.serializers import SandboxSerializer
from apps.sandboxes.states import State

POLL_SECONDS = 2  # In case a live update is lost.

SandboxData = dict[str, Any]


def find_sandbox(actor: Actor, reference: str, project: str | None, *, deleted_too: bool = False) -> Sandbox:
    """By its id in any project that the actor sees, or else by its name in one."""
    sandboxes = Sandbox.objects.select_related("project", "template", "template_version", "node")
    sandbox = sandboxes.filter(pk=reference, project__in=actor.projects()).first()
    if sandbox is None:
        named = sandboxes.filter(name=reference, project=actor.project(project))
        sandbox = named.exclude(state=State.DELETED).first() or named.last()
    if sandbox is None:
        raise Missing(f"There is no sandbox {reference[:253]!r}.")
    if sandbox.state == State.DELETED and not deleted_too:
        raise Missing(f"Sandbox {sandbox.name} is gone. {sandbox.message}")
    return sandbox


def _current(sandbox_id: str) -> SandboxData:
    sandboxes = Sandbox.objects.select_related("project", "template", "template_version", "node")
    sandbox = sandboxes.filter(pk=sandbox_id).first()
    release()
    if sandbox is None:
        raise Missing("The sandbox is gone.")
    return SandboxSerializer(sandbox).data


async def wait_until(sandbox: Sandbox, reached: Callable[[SandboxData], bool], seconds: float) -> SandboxData:
    """The sandbox as it was when it met the condition, or as it is when the time is up."""
    async with live.listen(live.project_group(sandbox.project_id)) as changes:
        data = await sync_to_async(_current)(sandbox.pk)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not reached(data):
                    news = await _next_news(changes, sandbox.pk) or await sync_to_async(_current)(sandbox.pk)
                    data = news if news["version"] > data["version"] else data
    return data


async def _next_news(changes: "asyncio.Queue[live.Change]", sandbox_id: str) -> SandboxData | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(POLL_SECONDS):
            while True:
                change = await changes.get()
                for data in change["objects"] if change["kind"] == "sandbox" else ():
                    if data["id"] == sandbox_id:
                        return dict(data)
    return None
