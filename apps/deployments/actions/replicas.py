"""The controller: brings each deployment's replicas to what it asks for."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Q, Sum
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.errors import Missing, Refusal, parse
from apps.deployments import rollout
from apps.deployments.actions import changes, status
from apps.deployments.models import OWNER_PREFIX, Deployment, Revision, StatefulSet
from apps.sandboxes.actions import changes as sandbox_changes
from apps.sandboxes.actions.changes import lock_with_nodes as lock_with_nodes
from apps.sandboxes.actions.requests import create_sandbox
from apps.sandboxes.models import Sandbox, random_word
from apps.sandboxes.models.sandbox import BEING_DELETED
from apps.sandboxes.states import State
from cubespec.deployments import is_pod_template
from cubespec.labels import TEMPLATE_HASH
from cubespec.placement import LabelSelector
from cubespec.reasons import Reason
from cubespec.requests import NewSandbox

BATCH = 100
LONGEST_BACKOFF_SECONDS = 300
AFTER_A_FAULT = timedelta(seconds=30)
# Only the controller adds replicas, and any other change moves one of these.
TALLY = {
    "count": Count("pk"),
    "versions": Sum("version"),
    "cut_off": Count("pk", filter=Q(node__ready=False)),
}

log = logging.getLogger(__name__)


def tallies_of(prefix: str) -> dict[tuple[int, str], list[int]]:
    """By project and owner, for the owners of one kind."""
    owned = Sandbox.objects.filter(owner__startswith=prefix).exclude(state=State.DELETED).order_by()
    rows = owned.values_list("project", "owner").annotate(**TALLY)
    return {(project, owner): tally for project, owner, *tally in rows}


def sweep() -> None:
    """Look at the deployments that are due, or whose replicas have changed. With none: two queries."""
    tallies = tallies_of(OWNER_PREFIX)
    now = timezone.now()
    for deployment in Deployment.objects.only("project", "name", "due_at", "seen"):
        tally = tallies.pop((deployment.project_id, deployment.owner), [0, 0, 0])
        if tally != deployment.seen or (deployment.due_at and deployment.due_at <= now):
            _look_at(deployment, tally)
    for project_id, owner in tallies:
        remove_orphans(project_id, owner)


def _look_at(deployment: Deployment, tally: list[int]) -> None:
    try:
        with transaction.atomic():
            reconcile(changes.locked(deployment))
    except Missing:
        pass
    except Exception:  # One bad row must not hold up the others.
        log.exception("Cannot reconcile deployment %s", deployment)
        Deployment.objects.filter(pk=deployment.pk).update(seen=tally, due_at=timezone.now() + AFTER_A_FAULT)


def remove_orphans(project_id: int, owner: str, kind: type[Deployment | StatefulSet] = Deployment) -> None:
    """Remove a batch of a deleted owner's replicas. Each batch wakes the sweep for the next."""
    staying = Sandbox.objects.filter(project=project_id, owner=owner).exclude(
        Q(state=State.DELETED) | BEING_DELETED
    )
    if ids := list(staying.values_list("pk", flat=True)[:BATCH]):
        with transaction.atomic():
            if not kind.objects.filter(project=project_id, name=owner.partition("/")[2]).exists():
                lock_with_nodes(ids)
                remove(ids, Reason.OWNER_DELETED, f"{owner} was deleted.")


def take_stock(deployment: Deployment) -> None:
    """Record where a locked deployment stands, and leave its next step to the sweep."""
    revision = deployment.revisions.get(number=deployment.revision)
    status.record(deployment, revision, _load(deployment), timezone.now(), settled=False)


def reconcile(deployment: Deployment) -> None:
    """Take a locked deployment's next step, and record where it stands."""
    now, revision = timezone.now(), deployment.revisions.get(number=deployment.revision)
    sandboxes = _release_strangers(deployment, _load(deployment))
    ended = [it for it in sandboxes if it.state in status.ENDED]
    step = _plan(deployment, revision, sandboxes, now)
    if faulty := next((it for it in ended if _is_faulty(it, revision)), None):
        _back_off(deployment, f"{faulty.name} failed: {faulty.message}")
    lock_with_nodes([it.pk for it in ended] + [it.id for it in step.remove[:BATCH]])
    waits = deployment.retry_at is not None and deployment.retry_at > now
    added = [] if waits else _add(deployment, revision, min(step.add, BATCH))
    removed = _retire(deployment, step.remove[:BATCH])
    # An evicted one counts against disruption budgets until another has taken its place.
    spent = ended if len(added) == step.add else [it for it in ended if _is_faulty(it, revision)]
    for sandbox in remove(
        [it.pk for it in spent[:BATCH]], Reason.REPLACED, f"{deployment.owner} replaced it."
    ):
        removed.append(sandbox)
        cause = next(it for it in spent if it.pk == sandbox.pk)
        changes.note(
            deployment, "ReplicaEnded", f"{cause.name}: {cause.reason}. {cause.message}", warning=True
        )

    by_id = {it.pk: it for it in (*sandboxes, *added, *removed)}
    remaining = [it for it in by_id.values() if it.state != State.DELETED]
    status.record(deployment, revision, remaining, now, settled=not (added or removed))


def _load(deployment: Deployment) -> list[Sandbox]:
    own = ("name", "labels", "version", "state", "state_after_teardown", "reason", "message")
    times = ("ready_at", "created_at", "started_at")
    return list(deployment.sandboxes.select_related("node").only(*own, *times, "node__ready"))


def _is_faulty(sandbox: Sandbox, revision: Revision) -> bool:
    return sandbox.reason == Reason.START_FAILED and status.is_updated(sandbox, revision)


def _release_strangers(deployment: Deployment, sandboxes: list[Sandbox]) -> list[Sandbox]:
    """One whose labels were changed so that it is no longer selected goes on by itself, as in Kubernetes."""
    selector = LabelSelector.model_validate(deployment.selector)
    wanted = selector.requirements()
    unselected = [it for it in sandboxes if not all(each.matches(it.labels) for each in wanted)]
    # If its whole revision is not selected, it is the selector that changed, and the rollout replaces it.
    revisions = deployment.revisions.all() if unselected else ()
    selected = {it.hash for it in revisions if selector.matches(it.sandbox.get("labels", {}))}
    strangers = {it.pk for it in unselected if it.labels.get(TEMPLATE_HASH) in selected}
    for sandbox in sandbox_changes.lock(pk__in=strangers):
        sandbox_changes.write([sandbox], [{"owner": ""}])
        sandbox_changes.note(sandbox, Reason.RELEASED, f"{deployment.owner} no longer selects it.")
        changes.note(deployment, "Released", f"{sandbox.name} is no longer selected, and goes on by itself.")
    return [it for it in sandboxes if it.pk not in strangers]


def _plan(
    deployment: Deployment, revision: Revision, sandboxes: list[Sandbox], now: datetime
) -> rollout.Step:
    replicas = [
        rollout.Replica(
            it.pk,
            updated=status.is_updated(it, revision),
            available=status.is_available(it, deployment, now),
            node=it.node_id,
            ready=status.is_ready(it),
            created=it.created_at.timestamp(),
        )
        for it in sandboxes
        if status.is_active(it)
    ]
    bounds = rollout.Bounds(
        deployment.replicas,
        *rollout.resolve(deployment.replicas, deployment.max_surge, deployment.max_unavailable),
        recreate=deployment.strategy == Deployment.Strategy.RECREATE,
        paused=deployment.paused,
    )
    return rollout.next_step(bounds, replicas, sum(status.is_leaving(it, revision) for it in sandboxes))


def _add(deployment: Deployment, revision: Revision, count: int) -> list[Sandbox]:
    fields = revision.sandbox | {"project": deployment.project.name, "restart_policy": "Always"}
    fields["labels"] = fields.get("labels", {}) | {TEMPLATE_HASH: revision.hash}
    added: list[Sandbox] = []
    try:
        for _ in range(count):
            name = f"{deployment.name[:45].rstrip('.-')}-{revision.hash}-{random_word(6)}"
            request = parse(NewSandbox, fields | {"name": name})
            origin: dict[str, Any] = {"owner": deployment.owner, "made_for": revision.created_by}
            added.append(create_sandbox(CLUSTER, request, is_pod=is_pod_template(request), **origin)[0])
    except Refusal as refusal:
        _back_off(deployment, f"A replica was refused: {refusal.message}")
        changes.note(deployment, "FailedCreate", refusal.message, warning=True)
    if added:
        changes.note(deployment, "ScaledUp", f"Added {_named(added)} of {revision}.")
    return added


def _retire(deployment: Deployment, replicas: Sequence[rollout.Replica]) -> list[Sandbox]:
    surplus, outdated = ([it.id for it in replicas if it.updated == wanted] for wanted in (True, False))
    removed = remove(surplus, Reason.SCALED_DOWN, f"{deployment.owner} needs fewer replicas.")
    removed += remove(
        outdated, Reason.OUTDATED, f"{deployment.owner} rolls out revision {deployment.revision}."
    )
    if removed:
        changes.note(deployment, "ScaledDown", f"Removed {_named(removed)}.")
    return removed


def remove(ids: Sequence[str], reason: str, message: str) -> list[Sandbox]:
    sandboxes = sandbox_changes.lock(sandbox_changes.NOT_DELETED, pk__in=ids)
    for sandbox in sandboxes:
        sandbox_changes.remove(sandbox, reason, message, graceful=True)
    return sandboxes


def _named(sandboxes: Sequence[Sandbox]) -> str:
    return sandboxes[0].name if len(sandboxes) == 1 else f"{len(sandboxes)} replicas"


def _back_off(deployment: Deployment, why: str) -> None:
    failures = min(deployment.failures + 1, 20)
    retry_at = timezone.now() + timedelta(seconds=min(2**failures, LONGEST_BACKOFF_SECONDS))
    changes.write(deployment, failures=failures, failure=why, retry_at=retry_at)
