"""Tells sandboxes that a secret or a config map that they name has changed."""

import asyncio
import contextlib

from django.db import transaction
from django.db.models import QuerySet

from apps.common.database import in_database
from apps.sandboxes.actions import changes
from apps.sandboxes.for_guests import guest
from apps.sandboxes.models import Sandbox, SourceUse
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.secrets.models import KeyValues
from cubespec.reasons import Reason

BATCH = 200
AWAITED, AWAIT_SECONDS = 200, 10


def users_of(row: KeyValues) -> QuerySet[Sandbox]:
    uses = SourceUse.objects.filter(project=row.project_id, source=str(row.reference))
    return Sandbox.objects.filter(pk__in=uses.values("sandbox")).order_by()


def tell(row: KeyValues) -> None:
    """After the commit, so that a sandbox that is made or placed meanwhile sees the change or is told."""
    users = users_of(row)

    def revise() -> None:
        pending = users.filter(state=State.PENDING)
        untried, lacking = pending.filter(tried_in=None), pending.filter(reason=Reason.MISSING_CONFIGURATION)
        ids = list((users.filter(state__in=HOLDING_ROOM) | untried | lacking).values_list("pk", flat=True))
        for start in range(0, len(ids), BATCH):
            with transaction.atomic():
                for sandbox in changes.lock_many(ids[start : start + BATCH]):
                    changes.revise_order(sandbox)
                schedule_changed.send(Sandbox)

    transaction.on_commit(revise)


async def until_applied(row: KeyValues) -> None:
    """So that the caller's next command finds the change. A node that is slow catches up by itself."""
    running = users_of(row).filter(state=State.RUNNING, node__ready=True).select_related("node")
    sandboxes = await in_database(lambda: list(running[:AWAITED]))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(AWAIT_SECONDS):
            await asyncio.gather(*map(guest.until_network_changed, sandboxes), return_exceptions=True)
