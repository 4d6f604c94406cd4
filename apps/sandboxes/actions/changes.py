"""The one way in which a sandbox's row changes, and all that follows from a change."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db import connection
from django.db.models import Case, F, Q, Value, When
from django.utils import timezone

from apps.common import live
from apps.common.errors import Missing
from apps.nodes import nudges
from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes import telemetry
from apps.sandboxes.models import Event, Sandbox, Snapshot
from apps.sandboxes.serializers import SandboxSerializer
from apps.sandboxes.signals import replicas_changed, schedule_changed
from apps.sandboxes.states import FINISHED, HOLDING_ROOM, NEXT_STATES, State

KEPT_EVENTS = 100
NOT_DELETED = ~Q(state=State.DELETED)
TIME_IN_STATE = {
    State.STARTING: timedelta(minutes=10),
    State.PAUSING: timedelta(minutes=5),
    State.TERMINATING: timedelta(minutes=5),
}


class IllegalTransition(RuntimeError):
    """A fault in the caller, which should have locked the row and looked at its state."""


def lock(*conditions: Q, **fields: Any) -> list[Sandbox]:
    """The rows as they are now, held until the transaction ends. Always in one order, against deadlocks."""
    rows = Sandbox.objects.filter(*conditions, **fields).order_by("pk")
    if connection.features.has_select_for_update:
        # Read afterwards: having waited for a row, PostgreSQL would join it to the node that it had before.
        held = list(rows.select_for_update(of=["self"], no_key=True).values_list("pk", flat=True))
        rows = rows.filter(pk__in=held)
    return list(rows.select_related("project", "template", "template_version", "node"))


def lock_one(*conditions: Q, **fields: Any) -> Sandbox | None:
    return next(iter(lock(*conditions, **fields)), None)


def locked(sandbox: Sandbox) -> Sandbox:
    if not (current := lock_one(NOT_DELETED, pk=sandbox.pk)):
        raise Missing(f"Sandbox {sandbox.name} has been deleted.")
    return current


def write(sandboxes: Sequence[Sandbox], each: Sequence[dict[str, Any]]) -> None:
    """Give each locked sandbox its own new fields, in one conditional UPDATE. All are in one state."""
    if not sandboxes:
        return
    state = sandboxes[0].state
    columns: dict[str, Any] = {"version": F("version") + 1}
    for name, first in each[0].items():
        if all(fields[name] == first for fields in each):
            columns[name] = first
        else:
            ids_by_value = defaultdict(list)
            for sandbox, fields in zip(sandboxes, each, strict=True):
                ids_by_value[getattr(fields[name], "pk", fields[name])].append(sandbox.pk)
            columns[name] = Case(
                *(When(pk__in=ids, then=Value(value)) for value, ids in ids_by_value.items())
            )
    if Sandbox.objects.filter(pk__in=[it.pk for it in sandboxes], state=state).update(**columns) != len(
        sandboxes
    ):
        raise IllegalTransition(f"a sandbox was no longer {state}")
    for sandbox, fields in zip(sandboxes, each, strict=True):
        for name, value in {**fields, "version": sandbox.version + 1}.items():
            setattr(sandbox, name, value)
    announce(sandboxes)


def announce(sandboxes: Sequence[Sandbox]) -> None:
    by_project = defaultdict(list)
    for sandbox, data in zip(sandboxes, SandboxSerializer(sandboxes, many=True).data, strict=True):
        by_project[sandbox.project_id].append(data)
    for project_id, objects in by_project.items():
        live.publish(live.project_group(project_id), "sandbox", objects)
    if any(it.owner for it in sandboxes):
        replicas_changed.send(Sandbox)


def move_all(sandboxes: Sequence[Sandbox], state: State, each: Sequence[dict[str, Any]]) -> None:
    """Take locked sandboxes from their common state to the next, and wake whoever must act on it."""
    if not sandboxes:
        return
    previous, now = sandboxes[0].state, timezone.now()
    if state not in NEXT_STATES[previous]:
        raise IllegalTransition(f"a sandbox cannot go from {previous} to {state}")
    nodes_before = [sandbox.node for sandbox in sandboxes]
    common: dict[str, Any] = {"state": state, "suggestion": "", "nominated_node": ""}
    common["deadline"] = now + TIME_IN_STATE[state] if state in TIME_IN_STATE else None
    if state == State.PENDING:
        common["queued_at"] = now
    if state not in (State.RUNNING, State.PAUSING):
        common["ready_at"] = None
    if state in (*FINISHED, State.DELETED):
        common |= {"ended_at": now, "address": ""}
    if state in (State.RUNNING, State.RESTARTING, State.PAUSED, *FINISHED, State.DELETED):
        common["start_by"] = None
    if previous == State.PAUSING:
        unsaved = Snapshot.objects.filter(source__in=sandboxes, state=Snapshot.State.SAVING)
        unsaved.update(state=Snapshot.State.FAILED, message=each[0]["message"])
    if state in (State.RUNNING, State.RESTARTING, *FINISHED, State.DELETED) and any(
        it.saved_state for it in sandboxes
    ):
        common["saved_state"] = {}
        Sandbox.blobs.through.objects.filter(sandbox__in=sandboxes).delete()
    waited = [(now - it.queued_at).total_seconds() for it in sandboxes]
    write(sandboxes, [common | fields for fields in each])
    telemetry.record_moves(sandboxes, previous, waited)

    placements = defaultdict(list)
    for sandbox, node_before in zip(sandboxes, nodes_before, strict=True):
        if node := sandbox.node or node_before:
            placements[node.pk].append(sandbox.pk)
    if previous in HOLDING_ROOM or state in HOLDING_ROOM:
        note_occupancy_changed(placements)
    node_knows = state in FINISHED or (previous, state) == (State.STARTING, State.RUNNING)
    if not node_knows:
        nudges.send(placements)
    schedule_changed.send(Sandbox)


def move(sandbox: Sandbox, state: State, reason: str, message: str, **fields: Any) -> None:
    move_all([sandbox], state, [{"reason": reason, "message": message, **fields}])


def nudge(sandbox: Sandbox) -> None:
    """Have its node look at it again."""
    assert sandbox.node_id
    nudges.send({sandbox.node_id: [sandbox.pk]})


def lifetime_left(sandbox: Sandbox) -> dict[str, Any]:
    """The fields that make its lifetime stand still until it runs again."""
    if sandbox.expires_at is None or sandbox.state == State.PAUSED:
        return {}
    return {"lifetime": max(0.0, (sandbox.expires_at - timezone.now()).total_seconds()), "expires_at": None}


def note(sandbox: Sandbox, reason: str, message: str, *, warning: bool = False) -> None:
    kind = Event.Type.WARNING if warning else Event.Type.NORMAL
    Event.objects.create(
        sandbox=sandbox, project_id=sandbox.project_id, type=kind, reason=reason, message=message
    )


def forget_old_events(sandbox: Sandbox) -> None:
    if oldest_kept := sandbox.events.order_by("-id")[KEPT_EVENTS - 1 : KEPT_EVENTS].first():
        sandbox.events.filter(id__lt=oldest_kept.id).delete()


def tear_down(
    sandbox: Sandbox, then: State, reason: str, message: str, *, warning: bool = False, graceful: bool = False
) -> None:
    """Have the node stop a sandbox, which goes on to `then` when the node confirms it."""
    note(sandbox, reason, message, warning=warning)
    if sandbox.state == State.TERMINATING:
        fields = {"state_after_teardown": then, "graceful": graceful and sandbox.graceful}
        write([sandbox], [{"reason": reason, "message": message, **fields}])
        nudge(sandbox)
    else:
        move(sandbox, State.TERMINATING, reason, message, state_after_teardown=then, graceful=graceful)


def remove(sandbox: Sandbox, reason: str, message: str, *, graceful: bool = False) -> None:
    """Delete a locked sandbox in any state. A graceful end begins with SIGTERM and its grace period."""
    if sandbox.state not in HOLDING_ROOM:
        note(sandbox, reason, message)
        move(sandbox, State.DELETED, reason, message)
    elif (sandbox.state, sandbox.state_after_teardown) != (State.TERMINATING, State.DELETED) or (
        sandbox.graceful and not graceful
    ):
        tear_down(sandbox, State.DELETED, reason, message, graceful=graceful)
