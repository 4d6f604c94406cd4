"""Pausing, resuming and evicting. A VM is torn down only after its state is durably recorded here."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.accounts.models import Role
from apps.common.errors import Conflict
from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes import fates
from apps.sandboxes.actions import changes, checkpoints, held_states, quotas, stored_states
from apps.sandboxes.models import Blob, Expiry, Sandbox, Snapshot
from apps.sandboxes.saved import Saved
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, PauseFor, State
from cubespec.messages import HeldState, StoredState
from cubespec.quantity import format_bytes
from cubespec.reasons import Reason

# After a failed pause a sandbox is nobody's victim for this long, so a preemptor looks elsewhere.
# It doubles with each failure in a row.
EVICTION_BACKOFF = timedelta(seconds=60)
MOST_DOUBLINGS = 7
LEAST_NEW_LIFETIME = 300  # In seconds, for one that was paused at the end of its own.


@transaction.atomic
def pause_sandbox(actor: Actor, sandbox: Sandbox) -> Sandbox:
    actor.require(sandbox.project, Role.MEMBER)
    sandbox, message = changes.locked(sandbox), f"Paused by {actor.name}."
    if not sandbox.policy.may_be_paused:
        raise Conflict(f"Sandbox {sandbox.name} is a replica of {sandbox.owner}. Scale that instead.")
    if sandbox.gang:
        raise Conflict(
            f"Sandbox {sandbox.name} is in a gang, which pauses together. Suspend {sandbox.owner}."
        )
    if not pause_to_keep(sandbox, Reason.PAUSED, message):
        raise Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, not Running.", code="not_running")
    audit(actor, "pause", sandbox)
    return sandbox


def pause_to_keep(sandbox: Sandbox, reason: str, message: str) -> bool:
    """Have a locked sandbox stay off the nodes. Returns false if it is in no state for that."""
    if sandbox.state == State.RUNNING:
        begin_pause(sandbox, PauseFor.KEEPING, reason, message)
    elif sandbox.state == State.PAUSING:
        fields: dict[str, Any] = {
            "state_after_teardown": PauseFor.KEEPING,
            "reason": reason,
            "message": message,
        }
        if not sandbox.is_saved and (sandbox.is_being_snapshotted or sandbox.idle_since):
            fields["pauses"] = sandbox.pauses + 1  # Its node may run on after the one that was asked for.
        changes.write([sandbox], [fields | {"idle_since": None, "nominated_node": ""}])
        changes.nudge(sandbox)
        note_occupancy_changed([sandbox.node_id] if sandbox.node_id else [])
    elif sandbox.state == State.PENDING and sandbox.saved_state:
        changes.note(sandbox, reason, message)
        keep_paused(sandbox, reason, message)
    elif sandbox.is_asleep:
        stay_paused(sandbox, reason, message)
    else:
        return sandbox.state == State.PAUSED
    return True


@transaction.atomic
def resume_sandbox(actor: Actor, sandbox: Sandbox, *, from_disk: bool = False) -> Sandbox:
    """Queue it. One that is already running, or on its way, is left alone.

    `from_disk` boots it anew from its saved disk. The saved memory stays until that has worked.
    """
    actor.require(sandbox.project, Role.MEMBER)
    sandbox, message = changes.locked(sandbox), f"Resume asked for by {actor.name}."
    if sandbox.state in (State.PAUSED, State.PENDING) and (saved := sandbox.saved):
        if from_disk and saved.held:
            raise Conflict(
                f"Node {saved.node} is still uploading the disk of sandbox {sandbox.name}. Try again."
            )
        if from_disk != saved.from_disk:
            changes.write([sandbox], [{"saved_state": saved.stored(from_disk=from_disk)}])
            schedule_changed.send(Sandbox)
    elif from_disk:
        raise Conflict(
            f"Sandbox {sandbox.name} is {sandbox.state}, and waits with no saved disk to boot from."
        )
    if sandbox.state in (State.TERMINATING, *FINISHED):
        raise Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, so there is nothing to resume.")
    queue_paused(sandbox, message)
    audit(actor, "resume", sandbox)
    return sandbox


def queue_paused(sandbox: Sandbox, message: str) -> None:
    """A locked sandbox that is neither paused nor on its way to that is left alone."""
    if sandbox.state == State.PAUSED:
        quotas.charge_sandbox(sandbox)
        changes.note(sandbox, Reason.RESUMING, message)
        fields = {"node": None, "expires_at": None, "start_failures": 0, **changes.lifetime_left(sandbox)}
        changes.move(sandbox, State.PENDING, Reason.RESUMING, message, **fields)
    elif sandbox.pausing_for is PauseFor.KEEPING:
        changes.note(sandbox, Reason.RESUMING, message)
        changes.write(
            [sandbox],
            [{"state_after_teardown": PauseFor.QUEUE, "reason": Reason.RESUMING, "message": message}],
        )


def displace(sandbox: Sandbox, reason: str, message: str, *, or_terminate: bool = False) -> None:
    """Pause a locked sandbox, whatever its policy, and have it wait for room again."""
    if sandbox.state in (State.STARTING, State.RESTARTING):  # It has nothing to save, or is saved already.
        has_ended_before = sandbox.restarts or sandbox.state == State.RESTARTING
        if has_ended_before and not sandbox.saved_state and not all(it["volume"] for it in sandbox.mounts):
            message += f" Its emptyDir is lost unless it returns to {sandbox.node} within 15 minutes."
        changes.tear_down(sandbox, State.PENDING, reason, message)
    else:
        begin_pause(sandbox, PauseFor.QUEUE, reason, message, or_terminate=or_terminate)


def evict(sandbox: Sandbox, reason: str, message: str, *, or_terminate: bool = False) -> None:
    """Take a locked sandbox off its node, as its own policy asks."""
    if fates.at_eviction(sandbox) in fates.ENDINGS:
        changes.tear_down(sandbox, State.FAILED, reason, message, warning=True, graceful=True)
    else:
        displace(sandbox, reason, message, or_terminate=or_terminate)


def begin_pause(
    sandbox: Sandbox, purpose: PauseFor, reason: str, message: str, *, or_terminate: bool = False
) -> None:
    changes.note(sandbox, reason, message, warning=reason == Reason.PREEMPTED)
    fields = {
        "state_after_teardown": purpose,
        "pauses": sandbox.pauses + 1,
        "terminate_unless_paused": or_terminate,
        "idle_since": sandbox.idle_since if reason == Reason.IDLE else None,
    }
    changes.move(sandbox, State.PAUSING, reason, message, **fields)


def record_saved(sandbox: Sandbox, state: StoredState) -> None:
    assert sandbox.node
    if not (saved := stored_states.checked(state, sandbox.node.name, sandbox.node.platform)):
        give_up_pause(sandbox, "The store lacks a part of its state.")
        return
    is_leaving = not sandbox.is_being_snapshotted
    _take(sandbox, saved, checkpoints.forget(sandbox) if is_leaving else {})
    if is_leaving:
        stored_states.link_only(sandbox, saved.digests)


def record_held(sandbox: Sandbox, held: HeldState) -> None:
    _take(sandbox, held_states.add(sandbox, held), {})


def _take(sandbox: Sandbox, saved: Saved, fields: dict[str, Any]) -> None:
    for snapshot in sandbox.snapshots.select_for_update().filter(state=Snapshot.State.SAVING, saved_state={}):
        stored_states.give_to(snapshot, saved)
    size, where = format_bytes(-(-saved.bytes >> 20) << 20), f" on {saved.node}" if saved.held else ""
    changes.note(sandbox, Reason.SAVED, f"Saved {size} of memory and disk{where}.")
    if sandbox.is_being_snapshotted:
        changes.move(sandbox, State.RUNNING, Reason.NONE, "", pause_failures=0)
        return
    fields |= {"saved_state": saved.stored(generation=sandbox.generation), "pause_failures": 0}
    changes.write([sandbox], [fields | _lifetime_after_pause(sandbox)])
    changes.nudge(sandbox)


def _lifetime_after_pause(sandbox: Sandbox) -> dict[str, Any]:
    fields = changes.lifetime_left(sandbox)
    if sandbox.on_expiry == Expiry.PAUSE and fields.get("lifetime") == 0:
        fields["lifetime"] = max(sandbox.request.get("lifetime", 0), LEAST_NEW_LIFETIME)
    return fields


def fill_snapshot(snapshot: Snapshot, saved: Saved, blobs: Iterable[Blob] = ()) -> None:
    stored_states.give_to(snapshot, saved)
    snapshot.blobs.add(*blobs)


def give_up_pause(sandbox: Sandbox, why: str, *, is_our_fault: bool = False) -> None:
    """If the control plane was at fault, the sandbox is not terminated, nor spared from eviction."""
    changes.note(sandbox, Reason.PAUSE_FAILED, why, warning=True)
    if is_our_fault:
        changes.move(sandbox, State.RUNNING, Reason.PAUSE_FAILED, why)
    elif sandbox.terminate_unless_paused:
        changes.tear_down(sandbox, State.FAILED, sandbox.reason, sandbox.message, warning=True, graceful=True)
    else:
        failures = min(sandbox.pause_failures + 1, MOST_DOUBLINGS)
        deadline = timezone.now() + EVICTION_BACKOFF * 2 ** (failures - 1)
        changes.move(
            sandbox, State.RUNNING, Reason.PAUSE_FAILED, why, deadline=deadline, pause_failures=failures
        )


def retention_of(sandbox: Sandbox) -> timedelta:
    own = sandbox.paused_retention
    return settings.PAUSED_RETENTION if own is None else timedelta(seconds=own)


@transaction.atomic
def set_retention(actor: Actor, sandbox: Sandbox, seconds: float) -> None:
    """Set how long it is kept when paused. If it is paused already, that time counts from now."""
    actor.require(sandbox.project, Role.MEMBER)
    changes.write([sandbox := changes.locked(sandbox)], [{"paused_retention": seconds}])
    if sandbox.state == State.PAUSED and not sandbox.is_asleep:
        changes.write([sandbox], [{"expires_at": timezone.now() + retention_of(sandbox)}])
    audit(actor, "set_retention", sandbox, seconds=seconds)


def keep_paused(sandbox: Sandbox, reason: str, message: str, *, kept_for_ever: bool = False) -> None:
    """The lifetime of one that sleeps runs on, as it would if it were awake."""
    fields: dict[str, Any] = {"address": "", "avoided_nodes": []}
    if reason == Reason.IDLE:
        left = sandbox.lifetime
        fields["expires_at"] = None if left is None else timezone.now() + timedelta(seconds=left)
    else:
        kept_for_ever |= reason == Reason.SUSPENDED
        fields |= {
            "expires_at": None if kept_for_ever else timezone.now() + retention_of(sandbox),
            "idle_since": None,
        }
    changes.move(sandbox, State.PAUSED, reason, message, **fields)


def stay_paused(sandbox: Sandbox, reason: str, message: str) -> None:
    """Turn a locked sandbox's sleep into an ordinary pause."""
    changes.note(sandbox, reason, message)
    fields = {"reason": reason, "message": message, "idle_since": None, **_lifetime_after_pause(sandbox)}
    changes.write([sandbox], [fields | {"expires_at": timezone.now() + retention_of(sandbox)}])


def pause_for_shutdown(sandbox: Sandbox) -> None:
    with transaction.atomic():
        if current := changes.lock_one(
            pk=sandbox.pk, state__in=(State.STARTING, State.RUNNING, State.RESTARTING)
        ):
            displace(current, Reason.CLUSTER_STOPPED, "The cluster was stopped.")
