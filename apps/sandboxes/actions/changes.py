"""The one way in which a sandbox's row changes, and all that follows from a change."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, cast

from django.db import connection
from django.db.models import ForeignKey, Q
from django.utils import timezone

from apps.common import bulk, live
from apps.common.errors import Missing
from apps.nodes import nudges
from apps.nodes.actions import note_occupancy_changed
from apps.nodes.models import Node
from apps.sandboxes import runs, telemetry
from apps.sandboxes.models import Event, HeldState, Result, Sandbox, Snapshot
from apps.sandboxes.signals import moved, replicas_changed, runs_ended, schedule_changed
from apps.sandboxes.states import FINISHED, HAS_VM, HOLDING_ROOM, NEXT_STATES, State
from apps.sandboxes.status import status_of, statuses

KEPT_EVENTS = 100
MOST_EVENTS_A_CHANGE = 4
NOT_DELETED = ~Q(state=State.DELETED)
RELATED = ("project", "template", "template_version", "node")
ASKED_FOR = (
    "labels annotations request command env requests limits network placement probes mounts avoided_nodes"
)
TIME_IN_STATE = {
    State.STARTING: timedelta(minutes=10),
    State.PAUSING: timedelta(minutes=5),
    State.TERMINATING: timedelta(minutes=5),
}
_COLUMNS = {field.name: field.attname for field in Sandbox._meta.concrete_fields}


class IllegalTransition(RuntimeError):
    """A fault in the caller, which should have locked the row and looked at its state."""


def lock(*conditions: Q, **fields: Any) -> list[Sandbox]:
    """The rows as they are now, held until the transaction ends. Always in one order, against deadlocks."""
    rows = Sandbox.objects.filter(*conditions, **fields).order_by("pk")
    if connection.features.has_select_for_update:
        # Read afterwards: having waited for a row, PostgreSQL would join it to the node that it had before.
        held = list(rows.select_for_update(of=["self"], no_key=True).values_list("pk", flat=True))
        rows = rows.filter(pk__in=held)
    return list(rows.select_related(*RELATED))


def lock_with_nodes(ids: Sequence[str]) -> list[Sandbox]:
    """Sandboxes first, then nodes by name, as the scheduler does."""
    sandboxes = lock(pk__in=ids)
    if nodes := {it.node_id for it in sandboxes if it.node_id}:
        list(Node.objects.select_for_update(no_key=True).filter(pk__in=nodes).values_list("pk"))
    return sandboxes


def lock_versions(sandbox_ids: Sequence[str]) -> dict[str, int]:
    """For a caller that has the rows already: one whose version is the same has not changed."""
    rows = Sandbox.objects.select_for_update(no_key=True).filter(bulk.among("pk", sandbox_ids)).order_by("pk")
    return dict(rows.values_list("pk", "version"))


def read_many(sandbox_ids: Sequence[str], unread: Sequence[str] = ()) -> list[Sandbox]:
    """Without the columns named in `unread`. The rows share one copy of each related row."""
    sandboxes = list(Sandbox.objects.filter(bulk.among("pk", sandbox_ids)).order_by().defer(*unread))
    for field in (cast("ForeignKey[Any]", Sandbox._meta.get_field(name)) for name in RELATED):
        related = field.related_model._default_manager.in_bulk(
            {getattr(it, field.attname) for it in sandboxes} - {None}
        )
        for sandbox in sandboxes:
            field.set_cached_value(sandbox, related.get(getattr(sandbox, field.attname)))
    return sandboxes


def lock_many(sandbox_ids: Sequence[str]) -> list[Sandbox]:
    """As `lock`, for hundreds. What they asked for is read only if it is used."""
    lock_versions(sandbox_ids)
    return read_many(sandbox_ids, ASKED_FOR.split())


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
    state, rows = sandboxes[0].state, []
    if state == State.PENDING:  # So that a scheduler looks at it again.
        each = [fields | {"tried_in": None} for fields in each]
    columns = [_COLUMNS[name] for name in ("id", "version", *each[0])]
    for sandbox, fields in zip(sandboxes, each, strict=True):
        sandbox.version += 1
        for name, value in fields.items():
            setattr(sandbox, name, value)
        rows.append({column: getattr(sandbox, column) for column in columns})
    if bulk.update(Sandbox, rows, state=state) != len(rows):
        raise IllegalTransition(f"a sandbox was no longer {state}")
    announce(sandboxes)


def announce(sandboxes: Sequence[Sandbox]) -> None:
    statuses.send((it.pk, status_of(it)) for it in sandboxes)
    live.touch("sandbox")
    if any(it.owner for it in sandboxes):
        replicas_changed.send(Sandbox)


def move_all(sandboxes: Sequence[Sandbox], state: State, each: Sequence[dict[str, Any]]) -> None:
    """Take locked sandboxes from their common state to the next, and wake whoever must act on it."""
    if not sandboxes:
        return
    previous, now = sandboxes[0].state, timezone.now()
    if state not in NEXT_STATES[previous]:
        raise IllegalTransition(f"a sandbox cannot go from {previous} to {state}")
    common: dict[str, Any] = {"state": state, "suggestion": "", "nominated_node": ""}
    if previous in (State.TERMINATING, State.FAILED) and state in (State.FAILED, State.DELETED):
        del common["nominated_node"]  # Its replacement is to go there.
    common["deadline"] = now + TIME_IN_STATE[state] if state in TIME_IN_STATE else None
    if state == State.TERMINATING:
        common["deadline"] += timedelta(seconds=max(it.grace_period for it in sandboxes))
    if state == State.PENDING:
        common["queued_at"] = now
    if state not in (State.RUNNING, State.PAUSING):
        common["ready_at"] = None
    if state in (*FINISHED, State.DELETED):
        common |= {"ended_at": now, "address": "", "next_version": None}
    if state in (State.RUNNING, State.RESTARTING, State.PAUSED, *FINISHED, State.DELETED):
        common["start_by"] = None
    if previous == State.PAUSING:
        unsaved = Snapshot.objects.filter(source__in=sandboxes, state=Snapshot.State.SAVING, saved_state={})
        unsaved.update(state=Snapshot.State.FAILED, message=each[0]["message"])
    if state in (State.RUNNING, State.RESTARTING, State.TERMINATING, *FINISHED, State.DELETED) or (
        previous == State.RUNNING
    ):
        common |= {"idle_since": None} if any(it.idle_since for it in sandboxes) else {}
    if state in (State.RUNNING, State.RESTARTING, *FINISHED, State.DELETED):
        common |= {"saved_state": {}} if any(it.saved_state for it in sandboxes) else {}
    if state in (State.RESTARTING, *FINISHED, State.DELETED):
        common |= drop_states(sandboxes)
    if previous == State.RESTARTING and (
        state == State.STARTING or State.PENDING in (state, each[0].get("state_after_teardown"))
    ):
        # The restart counts also if it has to wait for another node.
        each = [fields | {"restarts": it.restarts + 1} for it, fields in zip(sandboxes, each, strict=True)]
    if state in FINISHED and sandboxes[0].keeps_results:
        each = [fields | {"expires_at": None} for fields in each]
    if (state == State.DELETED or previous in FINISHED) and any(
        it.result_bytes is not None for it in sandboxes
    ):
        Result.objects.filter(sandbox__in=sandboxes).delete()
        common["result_bytes"] = None
    if previous in HOLDING_ROOM and state not in HAS_VM:
        each = [fields | run for fields, run in zip(each, _end_runs(sandboxes), strict=True)]
    waited = [(now - it.queued_at).total_seconds() for it in sandboxes]
    placements, saved = defaultdict(list), {it.pk for it in sandboxes if it.saved_state}
    for sandbox, fields in zip(sandboxes, each, strict=True):
        if node := fields.get("node") or sandbox.node:
            placements[node.pk].append(sandbox.pk)
    node_knows = state in FINISHED or (previous, state) == (State.STARTING, State.RUNNING)
    if not node_knows:
        nudges.send(placements)  # On commit, and ahead of the announcement.
    write(sandboxes, [common | fields for fields in each])
    telemetry.record_moves(sandboxes, previous, waited)
    moved.send(Sandbox, sandboxes=sandboxes, previous=previous, saved=saved)
    if previous in HOLDING_ROOM or state in HOLDING_ROOM:
        note_occupancy_changed(placements)
    if state != State.STARTING:  # Whoever binds knows best whether another pass is needed.
        schedule_changed.send(Sandbox)


def _end_runs(sandboxes: Sequence[Sandbox]) -> list[dict[str, Any]]:
    """The fields to write for each. One may have started and ended between two of its node's reports."""
    readings = {
        it: runs.reading_of(it, it.node)
        for it in sandboxes
        # A sandbox that is torn down while it waits to restart is reported twice.
        if it.node and (it.running_since or it.reported) and it.counted_generation != it.generation
    }
    if readings:
        runs_ended.send(Sandbox, readings=readings)
    fields = []
    for sandbox in sandboxes:
        seconds, reading = sandbox.earlier_run_seconds, readings.get(sandbox)
        first = sandbox.first_started_at or (reading and reading.at - timedelta(seconds=reading.seconds))
        seconds += reading.seconds if reading else 0
        counted = sandbox.generation if reading else sandbox.counted_generation
        totals = {"earlier_run_seconds": seconds, "counted_generation": counted}
        fields.append({"running_since": None, "first_started_at": first, **totals})
        sandbox.reported = None
    return fields


def drop_states(sandboxes: Sequence[Sandbox]) -> dict[str, Any]:
    """Let go of all that they have saved. Returns the fields to write."""
    if not (saved := [it for it in sandboxes if it.saved_state or it.generation]):
        return {}
    Sandbox.blobs.through.objects.filter(sandbox__in=saved).delete()
    if checkpointed := [it for it in saved if it.checkpoint_every]:
        HeldState.objects.filter(sandbox__in=checkpointed).update(is_checkpoint=False)
    return {"checkpoint": {}} if checkpointed else {}


def move(sandbox: Sandbox, state: State, reason: str, message: str, **fields: Any) -> None:
    move_all([sandbox], state, [{"reason": reason, "message": message, **fields}])


def nudge(sandbox: Sandbox) -> None:
    """Have its node look at it again."""
    assert sandbox.node_id
    nudges.send({sandbox.node_id: [sandbox.pk]})


def revise_order(sandbox: Sandbox, **fields: Any) -> None:
    """Write to a locked sandbox, and have its node apply its policy, files and rules anew."""
    write([sandbox], [fields | {"network_changes": sandbox.network_changes + 1}])
    if sandbox.state in HOLDING_ROOM:
        nudge(sandbox)


def lifetime_left(sandbox: Sandbox) -> dict[str, Any]:
    """The fields that make its lifetime stand still until it runs again."""
    if sandbox.expires_at is None or (sandbox.state == State.PAUSED and not sandbox.is_asleep):
        return {}
    return {"lifetime": sandbox.seconds_left, "expires_at": None}


def note(sandbox: Sandbox, reason: str, message: str, *, warning: bool = False) -> None:
    note_all([(sandbox, Event.Type.WARNING if warning else Event.Type.NORMAL, reason, message)])


def note_all(notes: Iterable[tuple[Sandbox, str, str, str]]) -> None:
    """Each is a sandbox, a type of event, a reason and a message."""
    now, notes = timezone.now(), list(notes)
    rows = [
        {
            "sandbox_id": it.pk,
            "project_id": it.project_id,
            "at": now,
            "type": kind,
            "reason": reason,
            "message": message,
            "node": it.node.name if it.node else "",
            "preemptor": it.gives_way_to,
        }
        for it, kind, reason, message in notes
    ]
    bulk.insert(Event, rows)
    for sandbox, *_ in notes:
        if (
            sandbox.version >= KEPT_EVENTS // MOST_EVENTS_A_CHANGE
        ):  # Most never have enough to need the query.
            forget_old_events(sandbox)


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


def fail(sandbox: Sandbox, reason: str, message: str) -> None:
    """End a locked sandbox that has not finished, and keep its row. It gets its grace period."""
    if sandbox.state in HOLDING_ROOM:
        tear_down(sandbox, State.FAILED, reason, message, warning=True, graceful=True)
    else:
        note(sandbox, reason, message, warning=True)
        move(sandbox, State.FAILED, reason, message)


def remove(sandbox: Sandbox, reason: str, message: str, *, graceful: bool = False) -> None:
    """Delete a locked sandbox in any state. A graceful end begins with SIGTERM and its grace period."""
    if sandbox.state not in HOLDING_ROOM:
        note(sandbox, reason, message)
        move(sandbox, State.DELETED, reason, message)
    elif not sandbox.is_being_deleted or (sandbox.graceful and not graceful):
        tear_down(sandbox, State.DELETED, reason, message, graceful=graceful)
