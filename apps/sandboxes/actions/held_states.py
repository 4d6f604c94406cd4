"""States that a node uploads behind: after an eviction, and for snapshots and checkpoints."""

from collections import defaultdict
from collections.abc import Collection

from django.db import transaction
from django.db.models import QuerySet

from apps.common import metrics
from apps.common.errors import Conflict, Refusal
from apps.nodes.models import Node
from apps.sandboxes.actions import changes, checkpoints, restarts, stored_states
from apps.sandboxes.models import HeldState, Sandbox, Snapshot
from apps.sandboxes.saved import Saved
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, State
from cubespec import messages
from cubespec.reasons import Reason

MOST_OF_A_SANDBOX = 100


class Unwanted(Refusal):
    status, code = 410, "unwanted"

    def __init__(self) -> None:
        super().__init__("Nothing needs that state any more.")


def add(sandbox: Sandbox, held: messages.HeldState) -> Saved:
    """Of a locked sandbox that is on its node."""
    assert sandbox.node
    if sandbox.held_states.count() >= MOST_OF_A_SANDBOX or HeldState.objects.filter(pk=held.name).exists():
        raise Conflict("That state is known already, or too many wait for their upload.")
    sandbox.held_states.update(is_checkpoint=False)  # This one is newer.
    is_checkpoint = bool(sandbox.checkpoint_every)
    HeldState.objects.create(name=held.name, node=sandbox.node, sandbox=sandbox, is_checkpoint=is_checkpoint)
    platform = {"platform": held.platform.model_dump(mode="json")}
    return Saved(platform, str(held.platform), sandbox.node.name, held.bytes, held=held.name)


def names_by_node(node_ids: Collection[int]) -> dict[int, list[str]]:
    found = defaultdict(list)
    for node, name in HeldState.objects.filter(node__in=node_ids).values_list("node", "pk"):
        found[node].append(name)
    return found


def _snapshots(held: HeldState) -> QuerySet[Snapshot]:
    return held.sandbox.snapshots.filter(state=Snapshot.State.SAVING, saved_state__held=held.name)


def _is_resumed_from(held: HeldState) -> bool:
    return bool(held.sandbox.saved_state.get("held") == held.name)


def _locked(rows: QuerySet[HeldState]) -> HeldState | None:
    """By its sandbox's lock."""
    if (
        (found := rows.first())
        and (sandbox := changes.lock_one(pk=found.sandbox_id))
        and (held := rows.first())
    ):
        held.sandbox = sandbox
        return held
    return None


def _is_wanted(held: HeldState) -> bool:
    return held.is_checkpoint or _is_resumed_from(held) or _snapshots(held).exists()


def _drop(held: HeldState) -> None:
    if held.sandbox.state in (*FINISHED, State.DELETED):
        stored_states.link_only(held.sandbox, ())
    held.delete()


def sandbox_of(node: Node, name: str) -> Sandbox:
    """For a node that is about to upload a part."""
    rows = node.held_states.filter(pk=name)
    if (seen := rows.select_related("sandbox").first()) and _is_wanted(seen):
        return seen.sandbox
    with transaction.atomic():
        if (held := _locked(rows)) and _is_wanted(held):
            return held.sandbox
        if held:
            _drop(held)
    raise Unwanted


def _unlink_superseded(held: HeldState, in_use: set[str]) -> None:
    """Unless another save of the sandbox is under way, which may count on its present links."""
    sandbox = held.sandbox
    is_saving = sandbox.state == State.PAUSING and not sandbox.is_saved
    if not (is_saving or sandbox.held_states.filter(taken_at__lt=held.taken_at).exists()):
        kept = stored_states.needed_by(sandbox) | in_use
        stored_states.link_only(sandbox, kept & set(sandbox.blobs.values_list("pk", flat=True)))


@transaction.atomic
def begin_upload(node: Node, name: str, in_use: set[str]) -> None:
    """Drop what earlier uploads left that this state does not use, since they may never have ended."""
    if held := _locked(node.held_states.filter(pk=name)):
        _unlink_superseded(held, in_use)


@transaction.atomic
def record_stored(node: Node, name: str, state: messages.LayeredState) -> None:
    if not (held := _locked(node.held_states.filter(pk=name))):
        raise Unwanted
    sandbox, fields = held.sandbox, {}
    if not _is_wanted(held):
        return _drop(held)
    if not (saved := stored_states.checked(state, node.name, node.platform)):
        raise Conflict("The store lacks a part of that state.")
    for snapshot in _snapshots(held).select_for_update():
        stored_states.give_to(snapshot, saved)
    if _is_resumed_from(held):
        fields = {
            "saved_state": saved.stored(generation=sandbox.saved_state.get("generation")),
            "checkpoint": {},
        }
        changes.note(sandbox, Reason.STORED, "The store has its state, so it can resume on any node.")
        schedule_changed.send(Sandbox)
    elif held.is_checkpoint:
        fields = {"checkpoint": saved.stored(taken_at=held.taken_at.timestamp())}
        metrics.count("checkpoints")
    changes.write([sandbox], [fields])  # Also for those who wait for a snapshot.
    stored_states.link(sandbox, saved.digests)
    _unlink_superseded(held, saved.digests)
    return _drop(held)


@transaction.atomic
def lose(rows: QuerySet[HeldState], why: str) -> None:
    """The first of these will never be uploaded."""
    if not (held := _locked(rows)):
        return
    sandbox = held.sandbox
    _snapshots(held).update(state=Snapshot.State.FAILED, message=why, saved_state={})
    changes.write([sandbox], [{}])
    if _is_resumed_from(held):
        if sandbox.state not in (State.PENDING, State.PAUSED):
            return  # It is asked again once the sandbox is off its node.
        _go_on_without(sandbox, held, why)
    _drop(held)


def _go_on_without(sandbox: Sandbox, held: HeldState, why: str) -> None:
    if sandbox.checkpoint:
        checkpoints.fall_back(sandbox, why, held.taken_at)
        schedule_changed.send(Sandbox)
    elif sandbox.state == State.PENDING and restarts.is_wanted(sandbox, succeeded=False):
        message = f"{why} It starts anew, as its restart policy is {sandbox.restart_policy}."
        changes.note(sandbox, Reason.STATE_LOST, message, warning=True)
        changes.write([sandbox], [{"saved_state": {}, "restarts": sandbox.restarts + 1}])
        stored_states.link_only(sandbox, ())
        schedule_changed.send(Sandbox)
    else:
        changes.note(sandbox, Reason.STATE_LOST, why, warning=True)
        changes.move(sandbox, State.FAILED, Reason.STATE_LOST, why)
