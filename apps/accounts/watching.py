"""Checks a permission again when a row that it rests on changes. Its holders share one watch."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable
from contextvars import Context
from dataclasses import dataclass, field
from datetime import datetime
from weakref import WeakKeyDictionary

from django.db.models import Model
from django.utils import timezone

from apps.accounts import secrets
from apps.common.database import in_database
from apps.common.errors import DATABASE_TROUBLE
from apps.common.subscriptions import Subscriptions

BRIEF_SECONDS = 1  # Most requests end sooner, and so cost no query.
RECHECK_SECONDS = 10  # A notice may be lost.
RECHECKS_A_SECOND = 20  # With very many watches, each is checked less often.

changes: Subscriptions[str] = Subscriptions("access")


def subject(kind: str, key: object) -> str:
    """A session's key is a secret, so it is never sent as it is."""
    return secrets.digest(f"{kind} {key}")


def announce(instance: Model, created: bool = False, **_: object) -> None:
    """Receives the signals of the rows that permissions rest on."""
    kind = str(instance._meta.model_name)
    if kind == "membership":
        changes.send([(subject("user", vars(instance)["user_id"]), None)])
    elif not created:
        changes.send([(subject(kind, instance.pk), None)])


@dataclass(frozen=True)
class Permission:
    key: Hashable
    holds: Callable[[], bool] = field(compare=False)  # It may query the database.
    subjects: frozenset[str] = field(compare=False)
    expires_at: datetime | None = field(default=None, compare=False)


class Watch:
    """Calls back each of its holders once the permission no longer holds. Use it on the event loop."""

    def __init__(self, permission: Permission, watches: dict[Permission, "Watch"]) -> None:
        self._permission, self._watches = permission, watches
        self._holders: set[Callable[[], object]] = set()
        self._task = asyncio.create_task(self._follow(), context=Context())

    @classmethod
    def join(cls, permission: Permission, on_end: Callable[[], object]) -> "Watch":
        watches = _watches.setdefault(asyncio.get_running_loop(), {})
        if not (watch := watches.get(permission)):
            watch = watches[permission] = cls(permission, watches)
        watch._holders.add(on_end)
        return watch

    def leave(self, on_end: Callable[[], object]) -> None:
        self._holders.discard(on_end)
        if not self._holders:
            self._close()

    def _close(self) -> None:
        if self._watches.get(self._permission) is self:
            del self._watches[self._permission]
        self._task.cancel()

    def _seconds_to_next_check(self) -> float:
        seconds = max(RECHECK_SECONDS, len(self._watches) / RECHECKS_A_SECOND)
        if expiry := self._permission.expires_at:
            return min(seconds, max(BRIEF_SECONDS, (expiry - timezone.now()).total_seconds()))
        return seconds

    async def _holds(self) -> bool:
        with contextlib.suppress(*DATABASE_TROUBLE):
            return await in_database(self._permission.holds)
        return True

    async def _follow(self) -> None:
        await asyncio.sleep(BRIEF_SECONDS)
        changed = asyncio.Event()
        async with changes.taking(self._permission.subjects, lambda _: changed.set()):
            while True:
                changed.clear()
                if not await self._holds():
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._seconds_to_next_check()):
                        await changed.wait()
        for on_end in list(self._holders):
            on_end()
        self._close()


_watches: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Permission, Watch]] = WeakKeyDictionary()
