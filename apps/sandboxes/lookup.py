"""Finding a sandbox for a caller, and waiting for it to change."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from asgiref.sync import async_to_sync

from apps.accounts.actors import Actor
from apps.common.database import briefly, release
from apps.common.errors import Missing
from apps.sandboxes.models import Sandbox
from apps.sandboxes.serializers import SandboxSerializer
from apps.sandboxes.states import State
from apps.sandboxes.status import Status, status_of, statuses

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


def _is_at(sandbox_id: str, version: int) -> bool:
    return Sandbox.objects.filter(pk=sandbox_id, version=version).exists()


class _Wait:
    """Follows one sandbox's status, and wakes its waiter only when that has something to do."""

    __slots__ = ("_has_begun", "_newest", "_reached", "_woken", "status")

    def __init__(self, reached: Callable[[Status], bool]) -> None:
        self._reached, self._newest, self._has_begun = reached, 0, False
        self._woken: asyncio.Future[None] | None = None
        self.status: Status = {"version": 0}

    @property
    def is_over(self) -> bool:
        return self._has_begun and self._reached(self.status)

    @property
    def must_read(self) -> bool:
        return bool(self._newest > self.status["version"])

    def begin(self, present: Status) -> None:
        """An update that was on its way may be older than this, and must not end the wait."""
        self.status = max(present, self.status, key=lambda it: it["version"])
        self._has_begun = True

    def take(self, news: Status) -> None:
        self._newest = max(self._newest, news["version"])
        if "state" in news and news["version"] > self.status["version"] and not self.is_over:
            self.status = news
        if self._woken and not self._woken.done() and (self.is_over or self.must_read):
            self._woken.set_result(None)

    async def sleep(self) -> None:
        self._woken = asyncio.get_running_loop().create_future()
        await self._woken


async def wait_for(
    sandbox_id: str, reached: Callable[[Status], bool], seconds: float, known: Status | None = None
) -> Status:
    """Its status when it met the condition, or when the time is up. `known` spares reading all of it."""

    async def read() -> Status:
        return status_of(await briefly(_current, sandbox_id))

    wait = _Wait(reached)
    async with statuses.taking([sandbox_id], wait.take):
        is_current: bool = await briefly(_is_at, sandbox_id, known["version"]) if known else False
        wait.begin(known if known and is_current else await read())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not wait.is_over:
                    if wait.must_read:
                        wait.take(await read())
                    else:
                        await wait.sleep()
    return wait.status


async def wait_until(sandbox: Sandbox, reached: Callable[[Status], bool], seconds: float) -> Status:
    return await wait_for(sandbox.pk, reached, seconds)


def described(sandbox_id: str, status: Status) -> SandboxData:
    """All of it, with the status that ended a wait."""
    return SandboxSerializer(_current(sandbox_id, "project", "template", "template_version")).data | status


def described_once(sandbox: Sandbox, reached: Callable[[Status], bool], seconds: float) -> SandboxData:
    """For a program whose thread may wait. A view returns `rest.after` instead."""
    release()
    return described(sandbox.pk, async_to_sync(wait_for)(sandbox.pk, reached, seconds))
