"""Where a deployment stands, as its replicas show."""

from datetime import datetime, timedelta
from typing import Any

from apps.deployments.actions import changes
from apps.deployments.models import Deployment, Revision
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import FINISHED, State
from cubespec.labels import TEMPLATE_HASH
from cubespec.reasons import ONLY_DELAYED

Progress = Deployment.Progress
ENDED = (*FINISHED, State.PAUSED)  # A replica is Paused only when its state could not be loaded.


def is_updated(sandbox: Sandbox, revision: Revision) -> bool:
    return bool(sandbox.labels.get(TEMPLATE_HASH) == revision.hash)


def is_active(sandbox: Sandbox) -> bool:
    if sandbox.state == State.TERMINATING:
        return sandbox.state_after_teardown == State.PENDING
    return sandbox.state not in ENDED


def _is_cut_off(sandbox: Sandbox) -> bool:
    return sandbox.node is not None and not sandbox.node.ready


def is_leaving(sandbox: Sandbox, revision: Revision) -> bool:
    """An outdated one that is being stopped. A node that is down must not hold a rollout up."""
    stopping = sandbox.state == State.TERMINATING and not is_active(sandbox)
    return stopping and not is_updated(sandbox, revision) and not _is_cut_off(sandbox)


def is_ready(sandbox: Sandbox) -> bool:
    return sandbox.ready and not _is_cut_off(sandbox)


def _available_at(sandbox: Sandbox, deployment: Deployment) -> datetime:
    assert sandbox.ready_at
    return sandbox.ready_at + timedelta(seconds=deployment.min_ready_seconds)


def is_available(sandbox: Sandbox, deployment: Deployment, now: datetime) -> bool:
    return is_ready(sandbox) and (
        not deployment.min_ready_seconds or _available_at(sandbox, deployment) <= now
    )


def tally_of(sandboxes: list[Sandbox]) -> list[int]:
    """As the sweep counts them in the database."""
    return [len(sandboxes), sum(it.version for it in sandboxes), sum(map(_is_cut_off, sandboxes))]


def record(
    deployment: Deployment, revision: Revision, sandboxes: list[Sandbox], now: datetime, *, settled: bool
) -> None:
    """One that has just taken a step is not settled, and is due again at once."""
    active = [it for it in sandboxes if is_active(it)]
    updated = [it for it in active if is_updated(it, revision)]
    lagging = [it for it in updated if not is_available(it, deployment, now)]
    outdated = len(active) - len(updated) + sum(is_leaving(it, revision) for it in sandboxes)
    fields: dict[str, Any] = {
        "current_replicas": len(active),
        "updated_replicas": len(updated),
        "ready_replicas": sum(map(is_ready, active)),
        "available_replicas": sum(is_available(it, deployment, now) for it in active),
        "seen": tally_of(sandboxes),
    }
    if len(updated) == deployment.replicas and not outdated and not lagging:
        fields |= {"state": Progress.COMPLETE, "message": "", "stalls_at": None}
        fields |= {"failures": 0, "failure": "", "retry_at": None}
    else:
        fields |= _progress(deployment, fields, now)
        fields["message"] = _what_is_left(deployment, len(updated), outdated, lagging)
    if deployment.paused:
        fields |= {"state": Progress.PAUSED, "stalls_at": None}

    maturing = [_available_at(it, deployment) for it in active if is_ready(it)]
    times = [it for it in (*maturing, fields["stalls_at"], deployment.retry_at) if it and it > now]
    fields["due_at"] = min(times, default=None) if settled else now
    if fields["state"] != deployment.state and fields["state"] == Progress.COMPLETE:
        changes.note(deployment, "Complete", f"It has {len(updated)} available of {revision}, and no others.")
    elif fields["state"] != deployment.state and fields["state"] == Progress.STALLED:
        changes.note(deployment, "ProgressDeadlineExceeded", fields["message"], warning=True)
    changes.write(deployment, **fields)


def _progress(deployment: Deployment, counts: dict[str, Any], now: datetime) -> dict[str, Any]:
    """Progress is one more available, or one fewer outdated. Adding a replica that then fails is none."""
    outdated = counts["current_replicas"] - counts["updated_replicas"]
    advanced = (
        counts["available_replicas"] > deployment.available_replicas
        or outdated < deployment.current_replicas - deployment.updated_replicas
    )
    stalls_at = deployment.stalls_at
    if advanced or stalls_at is None:
        stalls_at = now + timedelta(seconds=deployment.progress_deadline_seconds)
    return {"state": Progress.STALLED if stalls_at <= now else Progress.PROGRESSING, "stalls_at": stalls_at}


def _what_is_left(deployment: Deployment, updated: int, outdated: int, lagging: list[Sandbox]) -> str:
    parts = [f"{updated - len(lagging)} of {deployment.replicas} updated replicas are available."]
    if outdated:
        parts.append(f"{outdated} outdated still {'has' if outdated == 1 else 'have'} to go.")
    if updated < deployment.replicas and deployment.failure:
        parts.append(deployment.failure)
    elif stuck := next((it for it in lagging if it.message and it.reason not in ONLY_DELAYED), None):
        parts.append(f"{stuck.name} is {stuck.state}: {stuck.message}")
    elif stuck := next((it for it in lagging if it.state == State.RUNNING and not is_ready(it)), None):
        why = "is on a node that is not ready" if _is_cut_off(stuck) else "has yet to pass its probes"
        parts.append(f"{stuck.name} {why}.")
    return " ".join(parts)
