"""The members of gangs, as the database has them."""

from collections import defaultdict

from django.db import transaction
from django.db.models import Q, QuerySet

from apps.common.isolation import set_aside_on_error
from apps.sandboxes.actions import changes, pausing
from apps.sandboxes.actions.placing import Wait
from apps.sandboxes.models import Sandbox
from apps.sandboxes.models.sandbox import IN_EVICTION_BACKOFF
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling.workloads import load
from cubespec.reasons import Reason

REQUEUED = Q(state__in=(State.PAUSING, State.TERMINATING), state_after_teardown=State.PENDING)
AWAY = REQUEUED | Q(state=State.PAUSED) | Q(state=State.PAUSING, state_after_teardown=State.PAUSED)
LEFT_OUT = Q(state=State.PENDING, reason=Reason.WAITING_FOR_GANG, tried_in__isnull=False)
CAN_BE_PAUSED = Q(state=State.RUNNING, node__ready=True) & ~IN_EVICTION_BACKOFF


def _members() -> QuerySet[Sandbox]:
    return Sandbox.objects.filter(
        gang__gt="", state__in=(State.PENDING, State.PAUSED, *HOLDING_ROOM)
    ).order_by()


def waiting_members(sandbox: Sandbox) -> tuple[list[Sandbox], Wait | None]:
    """Those of its gang that are pending, in order, and why they cannot be placed yet if others are away."""
    states = dict(
        _members().filter(AWAY | Q(state=State.PENDING), gang=sandbox.gang).values_list("pk", "state")
    )
    loaded = {it.pk: it for it in load([pk for pk, state in states.items() if state == State.PENDING])}
    members = [it for it in (loaded | {sandbox.pk: sandbox}).values() if it.state == State.PENDING]
    wait = Wait(Reason.WAITING_FOR_GANG, "It waits for the rest of its gang to be queued.")
    members.sort(key=lambda it: (it.created_at, it.pk))
    return members, None if {it.pk for it in members} == states.keys() else wait


def keep_together() -> None:
    """A gang that has lost a member's room gives up all of its room, so that it cannot block another."""
    broken = _members().filter(REQUEUED & ~Q(reason=Reason.START_OVERDUE) | LEFT_OUT).values("gang")
    running = defaultdict(list)
    for gang, pk in _members().filter(CAN_BE_PAUSED, gang__in=broken).values_list("gang", "pk"):
        running[gang].append(pk)
    for gang, ids in running.items():
        with set_aside_on_error(f"pause the gang of {gang}"), transaction.atomic():
            for sandbox in changes.lock_with_nodes(ids):
                if sandbox.state == State.RUNNING:
                    pausing.evict(sandbox, Reason.WITH_ITS_GANG, "Another member of its gang has no room.")
