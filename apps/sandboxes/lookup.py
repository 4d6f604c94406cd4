"""Finding a sandbox for a caller, and waiting for it to change."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from asgiref.sync import async_to_sync

from apps.accounts.actors import Actor
from apps.common.database import in_database, release
from apps.common.errors import Missing
from apps.sandboxes.models import Sandbox
from apps.sandboxes.serializers import SandboxSerializer
from apps.sandboxes.states import State
from apps.sandboxes.status import Status, status_of, statuses

POLL_SECONDS = 2  # In case a live update is lost.

SandboxData = dict[str, Any]


def find_sandbox(actor: Actor, reference: str, project: str | None, *, deleted_too: bool = False) -> Sandbox:
    """By its id in any project that the actor sees, or else by its name in one."""
    if "\0" in reference:
        raise Missing(f"There is no sandbox {reference[:253]!r}.")
    sandboxes = Sandbox.objects.select_related("project", "template", "template_version", "node")
    sandbox = next(iter(actor.narrow(sandboxes).filter(pk=reference).order_by()), None)
    if sandbox is None:
        named = sandboxes.filter(name=reference, project=actor.project(project))
        sandbox = named.exclude(state=State.DELETED).first() or named.last()
    if sandbox is None:
        raise Missing(f"There is no sandbox {reference[:253]!r}.")
    if sandbox.state == State.DELETED and not deleted_too:
        raise Missing(f"Sandbox {sandbox.name} is gone. {sandbox.message}")
    return sandbox


def _current(sandbox_id: str, *related: str) -> Sandbox:
    if not (found := list(Sandbox.objects.select_related("node", *related).filter(pk=sandbox_id).order_by())):
        raise Missing("The sandbox is gone.")
    return found[0]


async def wait_until(sandbox: Sandbox, reached: Callable[[Status], bool], seconds: float) -> Status:
    """Its status when it met the condition, or when the time is up."""

    async def read() -> Status:
        return status_of(await in_database(_current, sandbox.pk))

    async with statuses.line(sandbox.pk) as line:
        status = await read()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not reached(status):
                    try:
                        async with asyncio.timeout(POLL_SECONDS):
                            news = await line.get()
                    except TimeoutError:
                        news = await read()
                    status = news if news["version"] > status["version"] else status
    return status


def described_once(sandbox: Sandbox, reached: Callable[[Status], bool], seconds: float) -> SandboxData:
    """For a view: all of it, with the status that ended the wait."""
    release()
    status = async_to_sync(wait_until)(sandbox, reached, seconds)
    return SandboxSerializer(_current(sandbox.pk, "project", "template", "template_version")).data | status
