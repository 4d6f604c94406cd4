"""The controller of stateful sets."""

import hashlib
import json
import logging
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import CLUSTER, Actor
from apps.common import live
from apps.common.errors import Refusal, parse
from apps.deployments import ordering
from apps.deployments.actions import changes, replicas, status
from apps.deployments.actions.requests import RESTARTED_AT
from apps.deployments.models import STATEFUL_PREFIX, Deployment, StatefulSet
from apps.kinds import writing
from apps.sandboxes.actions import volumes
from apps.sandboxes.actions.requests import create_sandbox
from apps.sandboxes.models import Sandbox, Volume
from apps.sandboxes.states import FINISHED, State
from cubespec.deployments import is_pod_template
from cubespec.quantity import parse_bytes
from cubespec.reasons import Reason
from cubespec.requests import NewSandbox
from cubespec.stateful_sets import REPLICA_INDEX, REPLICA_NAME, REVISION_HASH

RETRY_AFTER = timedelta(seconds=10)

log = logging.getLogger(__name__)


def restart(actor: Actor, row: StatefulSet) -> StatefulSet:
    """Replace every replica, as a change of its `sandbox` does."""

    def stamped(current: StatefulSet) -> dict[str, Any]:
        annotations = current.sandbox.get("annotations", {}) | {RESTARTED_AT: timezone.now().isoformat()}
        return {"sandbox": current.sandbox | {"annotations": annotations}}

    return writing.update(actor, StatefulSet, row.pk, stamped)


def sweep() -> None:
    tallies, now = replicas.tallies_of(STATEFUL_PREFIX), timezone.now()
    for row in StatefulSet.objects.only("project", "name", "due_at", "seen"):
        tally = tallies.pop((row.project_id, row.owner), [0, 0, 0])
        if tally != row.seen or (row.due_at and row.due_at <= now):
            try:
                _reconcile(row)
            except Exception:  # One bad row must not hold up the others.
                log.exception("Cannot reconcile stateful set %s", row)
                StatefulSet.objects.filter(pk=row.pk).update(seen=tally, due_at=now + replicas.AFTER_A_FAULT)
    for project_id, owner in tallies:
        replicas.remove_orphans(project_id, owner, StatefulSet)


def _digest(sandbox: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(sandbox, sort_keys=True).encode()).hexdigest()[:10]


def _load(row: StatefulSet) -> dict[int, Sandbox]:
    return {int(it.name.rpartition("-")[2]): it for it in row.sandboxes.select_related("node")}


def _available_at(row: StatefulSet, sandbox: Sandbox) -> datetime | None:
    is_ready = status.is_ready(sandbox) and sandbox.ready_at
    return is_ready + timedelta(seconds=row.min_ready_seconds) if is_ready else None


def _described(row: StatefulSet, sandboxes: dict[int, Sandbox]) -> dict[int, ordering.Replica]:
    revision, now = _digest(row.sandbox), timezone.now()
    return {
        number: ordering.Replica(
            updated=it.labels.get(REVISION_HASH) == revision,
            available=bool((at := _available_at(row, it)) and at <= now),
            leaving=it.is_being_deleted,
            ended=bool(it.state in FINISHED and (ended := _retry_at(it)) and ended <= now),
            is_stuck=not (it.ready or it.pauses),
        )
        for number, it in sandboxes.items()
    }


def _retry_at(sandbox: Sandbox) -> datetime | None:
    """One that could not start is not replaced at once, or it would be again and again."""
    return sandbox.ended_at and sandbox.ended_at + RETRY_AFTER * (sandbox.reason == Reason.START_FAILED)


@transaction.atomic
def _reconcile(known: StatefulSet) -> None:
    if known.claims:
        volumes.hold_names(known.project)
    rows = StatefulSet.objects.select_for_update(of=["self"]).select_related("project")
    if not (row := rows.filter(pk=known.pk).first()):
        return
    sandboxes, failure = _load(row), ""
    step = ordering.next_step(
        _described(row, sandboxes),
        row.replicas,
        in_order=row.pod_management_policy == "OrderedReady",
        replaced_from=row.partition if row.strategy == "RollingUpdate" else None,
    )
    replicas.lock_with_nodes([sandboxes[it].pk for it in step.remove[: replicas.BATCH]])
    try:
        for number in step.add[: replicas.BATCH]:
            _add(row, number)
    except Refusal as refusal:
        failure = f"A replica was refused: {refusal.message}"
    for number in step.remove[: replicas.BATCH]:
        reason, why = (
            (Reason.SCALED_DOWN, "needs fewer replicas")
            if number >= row.replicas
            else (Reason.REPLACED, "replaces it")
        )
        replicas.remove([sandboxes[number].pk], reason, f"{row.owner} {why}.")
    record(row, failure, is_settled=not (step.add or step.remove))


@transaction.atomic
def _add(row: StatefulSet, number: int) -> None:
    name = f"{row.name}-{number}"
    source = row.partitioned_sandbox if number < row.partition and row.partitioned_sandbox else row.sandbox
    own_volumes = {it["name"]: f"{it['name']}-{name}" for it in row.claims}
    labels = source.get("labels", {})
    for claim in row.claims:
        if not row.project.volumes.filter(deleted=False, name=own_volumes[claim["name"]]).exists():
            values = {
                "name": own_volumes[claim["name"]],
                "size": parse_bytes(claim["size"]),
                "labels": labels,
            }
            writing.create(CLUSTER, Volume, values | {"project": row.project})
    fields = source | {
        "name": name,
        "project": row.project.name,
        "restart_policy": "Always",
        "labels": labels | {REPLICA_NAME: name, REPLICA_INDEX: str(number), REVISION_HASH: _digest(source)},
        "mounts": [
            it | {"volume": own_volumes.get(it.get("volume"), it.get("volume"))}
            for it in source.get("mounts", ())
        ],
    }
    request = parse(NewSandbox, fields)
    create_sandbox(
        CLUSTER, request, owner=row.owner, is_pod=is_pod_template(request), made_for=row.created_by
    )


def record(row: StatefulSet, failure: str = "", *, is_settled: bool = False) -> None:
    """Write where a locked stateful set stands. One that is not settled is due again."""
    sandboxes, now = _load(row), timezone.now()
    described = {number: it for number, it in _described(row, sandboxes).items() if not it.leaving}
    lagging = _first_lagging(row, sandboxes, described)
    times = [
        at for it in sandboxes.values() for at in (_available_at(row, it), _retry_at(it)) if at and at > now
    ]
    fields: dict[str, Any] = {
        "state": Deployment.Progress.PROGRESSING if lagging else Deployment.Progress.COMPLETE,
        "message": failure or lagging,
        "current_replicas": len(described),
        "updated_replicas": sum(it.updated for it in described.values()),
        "ready_replicas": sum(map(status.is_ready, sandboxes.values())),
        "available_replicas": sum(it.available for it in described.values()),
        "seen": status.tally_of(list(sandboxes.values())),
        "due_at": now + RETRY_AFTER if failure else min(times, default=None) if is_settled else now,
    }
    if row.partitioned_sandbox is None or (not lagging and fields["updated_replicas"] == row.replicas):
        fields["partitioned_sandbox"] = row.sandbox
    vars(row).update(fields)
    row.save(update_fields=fields)
    live.touch("statefulset")
    if not (is_settled or failure):
        changes.wake()


def _first_lagging(
    row: StatefulSet, sandboxes: dict[int, Sandbox], described: dict[int, ordering.Replica]
) -> str:
    for number in sorted({*range(row.replicas), *sandboxes}):
        name, sandbox = f"{row.name}-{number}", sandboxes.get(number)
        if not sandbox:
            return f"{name} has yet to be made."
        if number >= row.replicas or number not in described:
            return f"{name} has yet to go."
        if not described[number].available:
            state = "not ready" if sandbox.state == State.RUNNING else sandbox.state
            return f"{name} is {state}. {sandbox.message}".strip()
    outdated = [it for it in described if it >= row.partition and not described[it].updated]
    is_rolling = outdated and row.strategy == "RollingUpdate"
    return f"{row.name}-{max(outdated)} has yet to be replaced." if is_rolling else ""
