"""What nodes say of their sandboxes."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.common.errors import Conflict
from apps.nodes.models import Node
from apps.sandboxes import fates
from apps.sandboxes.actions import (
    blobs,
    changes,
    checkpoints,
    held_states,
    pausing,
    restarts,
    results,
    sleeping,
)
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM, PauseFor, State
from cubespec.messages import Outcome, Report
from cubespec.reasons import Fate, Reason

START_ATTEMPTS = 3
LONGEST_BACKOFF_SECONDS = 60
MAX_AVOIDED_NODES = 64
ENDINGS = (Outcome.EXITED, Outcome.LOST, Outcome.STOPPED)
LOST_WITH_ITS_NODE = (Reason.NODE_RESTARTED, Reason.NODE_SHUTDOWN, Reason.NODE_ERROR, Reason.RESTORED)


@transaction.atomic
def record_report(node: Node, sandbox_id: str, report: Report) -> None:
    sandbox = changes.lock_one(pk=sandbox_id, node=node, generation=report.generation)
    if sandbox is None:
        raise Conflict("That placement is not this node's, or has been replaced.", code="stale")
    if sandbox.state not in HOLDING_ROOM or sandbox.state == State.RESTARTING:
        return
    if report.outcome is Outcome.REFUSED and sandbox.state in (State.RUNNING, State.PAUSING):
        return  # It was held up on its way, and the node has taken the sandbox since.
    sandbox.reported = report.consumed
    if report.results and sandbox.keeps_results and report.outcome in ENDINGS:
        results.record(sandbox, report.results)
    if report.outcome is Outcome.RUNNING:
        if sandbox.state == State.STARTING:
            _started(sandbox, report)
        elif sandbox.state == State.RUNNING:
            if sandbox.ready != report.ready:
                _readiness_changed(sandbox, report)
            sleeping.record_idleness(sandbox, report)
    elif report.outcome is Outcome.CHECKPOINTED:
        if sandbox.checkpoint_every and sandbox.state == State.RUNNING:
            _checkpoint_taken(sandbox, report)
    elif report.outcome in (Outcome.SAVED, Outcome.PAUSE_FAILED):
        if sandbox.state == State.PAUSING and report.pause == sandbox.pauses and not sandbox.is_saved:
            _pause_ended(sandbox, report)
    elif sandbox.is_saved or (sandbox.state == State.TERMINATING and not _ended_first(sandbox, report)):
        changes.note(sandbox, Reason.STOPPED, f"Its VM on {node} is gone.")
        _move_on(sandbox, report.exit_code)
    elif sandbox.state == State.STARTING and _may_be_tried_again(sandbox, report):
        _not_started(sandbox, node, report)
    else:
        succeeded = report.outcome is Outcome.EXITED and report.exit_code == 0
        reason = report.reason or Reason.VM_STOPPED
        if sandbox.checkpoint and reason in LOST_WITH_ITS_NODE and sandbox.state != State.TERMINATING:
            _go_back_to_checkpoint(sandbox, report.message)
        elif not restarts.is_wanted(sandbox, succeeded=succeeded):
            _finish(sandbox, succeeded, reason, report.message, report.exit_code)
        elif sandbox.state == State.TERMINATING or reason == Reason.NODE_SHUTDOWN:
            _start_over_elsewhere(sandbox, reason, report.message)
        else:
            restarts.begin(sandbox, reason, report.message, report.exit_code)


def give_up_on_node(sandbox: Sandbox) -> None:
    """Stop waiting for a locked sandbox's node. If that returns, it removes the copy that it still has."""
    message = f"Node {sandbox.node} has not been ready for too long."
    if sandbox.state not in HOLDING_ROOM:
        return
    if (fate := fates.at_loss(sandbox)) is Fate.FROM_CHECKPOINT:
        _go_back_to_checkpoint(sandbox, message)
    elif fate is Fate.RESTARTS:
        _start_over_elsewhere(sandbox, Reason.NODE_LOST, message)
    elif fate in fates.ENDINGS:
        _finish(sandbox, False, Reason.NODE_LOST, message)
    else:
        changes.note(sandbox, Reason.NODE_LOST, message, warning=True)
        if sandbox.state in (State.STARTING, State.RESTARTING):
            requeue(sandbox, Reason.NODE_LOST, message)
        else:
            _move_on(sandbox)


def _checkpoint_taken(sandbox: Sandbox, report: Report) -> None:
    if report.held:
        held_states.add(sandbox, report.held)
    else:
        sandbox.events.filter(reason=Reason.CHECKPOINT_FAILED).delete()  # It may fail at every turn.
        changes.note(sandbox, Reason.CHECKPOINT_FAILED, report.message, warning=True)


def _go_back_to_checkpoint(sandbox: Sandbox, why: str) -> None:
    """A pause that its user asked for still holds."""
    assert sandbox.node
    message = checkpoints.fall_back(sandbox, why, sandbox.node.heartbeat_at or timezone.now())
    changes.write([sandbox], [changes.lifetime_left(sandbox)])
    if sandbox.pausing_for is PauseFor.KEEPING:
        pausing.keep_paused(sandbox, sandbox.reason, message)
    else:
        requeue(sandbox, Reason.FROM_CHECKPOINT, message, avoid=False)


def _start_over_elsewhere(sandbox: Sandbox, reason: str, message: str) -> None:
    message = f"{message} It starts anew, as its restart policy is {sandbox.restart_policy}."
    changes.note(sandbox, reason, message, warning=True)
    fields = {
        "restarts": sandbox.restarts + 1,
        **changes.lifetime_left(sandbox),
        **changes.drop_states([sandbox]),
    }
    requeue(sandbox, reason, message, avoid=False, **fields)


def _readiness_changed(sandbox: Sandbox, report: Report) -> None:
    changes.write([sandbox], [{"ready_at": timezone.now() if report.ready else None}])
    if report.ready:
        changes.note(sandbox, Reason.READY, "It passed its probe.")
    else:
        changes.note(sandbox, Reason.NOT_READY, report.message, warning=True)


def _may_be_tried_again(sandbox: Sandbox, report: Report) -> bool:
    """A saved state is dropped only for a resume that was acknowledged, or that ran to its end."""
    unacknowledged = report.outcome is Outcome.LOST and bool(sandbox.saved_state)
    return unacknowledged or report.outcome in (Outcome.REFUSED, Outcome.START_FAILED)


def _ended_first(sandbox: Sandbox, report: Report) -> bool:
    """Whether its command ended before an eviction or a deadline did, as while its outputs were stored."""
    if report.is_unasked and report.exit_code == 0 and sandbox.state_after_teardown == State.FAILED:
        return sandbox.keeps_results and not restarts.is_wanted(sandbox, succeeded=True)
    requeued = sandbox.state_after_teardown == State.PENDING and sandbox.reason != Reason.ROLLED_BACK
    return report.outcome is Outcome.EXITED and requeued


def _pause_ended(sandbox: Sandbox, report: Report) -> None:
    if report.saved:
        pausing.record_saved(sandbox, report.saved)
    elif report.held:
        pausing.record_held(sandbox, report.held)
    elif report.reason == Reason.BUSY:
        changes.note(sandbox, Reason.BUSY, "It was used just then, and stays awake.")
        changes.move(sandbox, State.RUNNING, Reason.NONE, "")
    else:
        pausing.give_up_pause(
            sandbox, report.message, is_our_fault=report.reason == Reason.CONTROL_PLANE_AWAY
        )


def _expiry(sandbox: Sandbox, start: datetime) -> datetime | None:
    return None if sandbox.lifetime is None else start + timedelta(seconds=sandbox.lifetime)


def _started(sandbox: Sandbox, report: Report) -> None:
    now = timezone.now()
    how = Reason.BOOTED_FROM_DISK if sandbox.saved and sandbox.saved.from_disk else Reason.RESUMED
    message = f"Running on {sandbox.node}{', from its warm pool' if report.is_from_pool else ''}."
    changes.note(sandbox, how if sandbox.saved_state else Reason.STARTED, message)
    if sandbox.volume_names:
        sandbox.volumes.filter(used=None).update(used=0)
    fields = {"address": report.address, "started_at": now, "expires_at": _expiry(sandbox, now)}
    fields |= {"first_started_at": sandbox.first_started_at or now, "running_since": now}
    fields |= {
        "ready_at": now if report.ready else None,
        "exit_code": None,
        "agent_version": report.agent_version,
        **checkpoints.after_resume(sandbox),
    }
    if sandbox.saved_state and sandbox.switch_seconds is not None and sandbox.placed_at:
        fields["switch_seconds"] = sandbox.switch_seconds + (now - sandbox.placed_at).total_seconds()
    changes.move(sandbox, State.RUNNING, Reason.NONE, "", start_failures=0, avoided_nodes=[], **fields)


def _finish(
    sandbox: Sandbox, succeeded: bool, reason: str, message: str, exit_code: int | None = None
) -> None:
    changes.note(sandbox, reason, message, warning=not succeeded)
    state = State.SUCCEEDED if succeeded else State.FAILED
    expires_at = sandbox.expires_at or _expiry(sandbox, timezone.now())
    changes.move(sandbox, state, reason, message, exit_code=exit_code, expires_at=expires_at)


def _move_on(sandbox: Sandbox, exit_code: int | None = None) -> None:
    """Give a sandbox that has left its node the state that its teardown was for."""
    reason, message, then = sandbox.reason, sandbox.message, State(sandbox.state_after_teardown)
    if then == State.PENDING:
        fields: dict[str, Any] = {"nominated_node": sandbox.nominated_node}  # Where it is being moved.
        if sandbox.state == State.PAUSING and sandbox.deadline:
            began = sandbox.deadline - changes.TIME_IN_STATE[State.PAUSING]
            fields["switch_seconds"] = (timezone.now() - began).total_seconds()
        requeue(sandbox, reason, message, avoid=reason == Reason.START_OVERDUE, **fields)
    elif then == State.RESTARTING:
        restarts.begin_at_once(sandbox)
    elif then == State.PAUSED:
        pausing.keep_paused(sandbox, reason, message)
    else:
        changes.move(sandbox, then, reason, message, exit_code=exit_code)


def _not_started(sandbox: Sandbox, node: Node, report: Report) -> None:
    if failed := report.outcome is not Outcome.REFUSED:
        blobs.doubt(sandbox.blobs.all())  # One may be damaged, which the next pause can then mend.
    reason, message = Reason.START_FAILED if failed else Reason.REFUSED, f"On {node}: {report.message}"
    if failed and sandbox.start_failures + 1 >= START_ATTEMPTS:
        if sandbox.saved_state:
            changes.note(sandbox, Reason.RESUME_FAILED, message, warning=True)
            pausing.keep_paused(sandbox, Reason.RESUME_FAILED, message, kept_for_ever=True)
        else:
            _finish(sandbox, False, reason, message)
    else:
        changes.note(sandbox, reason, message, warning=True)
        requeue(sandbox, reason, message, start_failures=sandbox.start_failures + failed)


def requeue(sandbox: Sandbox, reason: str, message: str, *, avoid: bool = True, **fields: Any) -> None:
    """Put a locked sandbox back in its old place in the queue, and keep it off its node for a while."""
    assert sandbox.node
    tries = sandbox.generation - ((sandbox.saved and sandbox.saved.generation) or 0)
    backoff = timedelta(seconds=min(2 ** min(tries, 10), LONGEST_BACKOFF_SECONDS))
    avoided = [*sandbox.avoided_nodes, sandbox.node.name][-MAX_AVOIDED_NODES:] if avoid else []
    deadline = timezone.now() + backoff if avoid else None
    changes.move(
        sandbox,
        State.PENDING,
        reason,
        message,
        node=None,
        address="",
        avoided_nodes=avoided,
        deadline=deadline,
        **fields,
    )
