"""Snapshots and forks for a caller who waits for the save."""

import contextlib
import time
from collections.abc import AsyncIterator

from apps.accounts.actors import Actor
from apps.common.database import briefly
from apps.common.errors import Conflict
from apps.sandboxes.actions import snapshots
from apps.sandboxes.actions.changes import TIME_IN_STATE
from apps.sandboxes.for_guests.availability import changed
from apps.sandboxes.models import Sandbox, Snapshot
from apps.sandboxes.states import State
from cubespec.requests import Fork

PATIENCE_SECONDS = TIME_IN_STATE[State.PAUSING].total_seconds() + 10


async def saved_snapshot(
    actor: Actor, sandbox: Sandbox, name: str | None, *, passing: bool = False
) -> Snapshot:
    """One that could not be saved is deleted, and raises."""
    snapshot = await briefly(snapshots.take_snapshot, actor, sandbox, name, passing=passing)
    rows = Snapshot.objects.select_related("project", "template", "source").filter(pk=snapshot.pk)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (now := await briefly(rows.first)) and now.state == Snapshot.State.SAVING:
        if not now.source or (left := deadline - time.monotonic()) <= 0:
            now.message = "Its node did not upload it in time."
            break
        await changed(now.source, left)  # Whatever becomes of a snapshot raises its source's version.
    if now and now.state == Snapshot.State.READY:
        return now
    await briefly(rows.delete)
    why = now.message if now else "The snapshot was deleted meanwhile."
    raise Conflict(f"Sandbox {sandbox.name} could not be saved. {why}".strip(), code="save_failed")


@contextlib.asynccontextmanager
async def passing_snapshot(actor: Actor, sandbox: Sandbox) -> AsyncIterator[Snapshot]:
    """A hidden one, which is deleted afterwards unless it has been kept."""
    snapshot = await saved_snapshot(actor, sandbox, None, passing=True)
    try:
        yield snapshot
    finally:
        await briefly(snapshots.drop_passing, snapshot)


async def fork(actor: Actor, sandbox: Sandbox, request: Fork) -> list[Sandbox]:
    """The forks are queued, and may not run yet."""
    await briefly(snapshots.check_room_to_fork, actor, sandbox, request)
    async with passing_snapshot(actor, sandbox) as snapshot:
        return await briefly(snapshots.make_forks, actor, sandbox, snapshot, request)
