"""Sets the replicas of deployments by the CPU use that nodes report."""

import logging
from datetime import datetime

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common import live
from apps.deployments import recommending
from apps.deployments.actions import changes, requests, status
from apps.deployments.models import Autoscaler, Deployment
from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from cubespec.deployments import DEFAULT_UTILIZATION, DeploymentChange
from cubespec.resources import CPU

log = logging.getLogger(__name__)


def sweep() -> None:
    now = timezone.now()
    due, later = Autoscaler.objects.filter(due_at__lte=now), now + settings.AUTOSCALE_INTERVAL
    for pk in list(due.values_list("pk", flat=True)):
        try:
            with transaction.atomic():
                if autoscaler := due.select_for_update().filter(pk=pk).first():
                    autoscaler.due_at, autoscaler.message = later, _scale(autoscaler, now)
                    autoscaler.save()
                    live.touch("autoscaler")
        except Exception:  # One bad row must not hold up the others.
            log.exception("Cannot run autoscaler %s", pk)
            due.filter(pk=pk).update(due_at=later)


def _scale(autoscaler: Autoscaler, now: datetime) -> str:
    """Returns why it stands as it does."""
    autoscaler.replicas = autoscaler.utilization = autoscaler.millicores = None
    named = Deployment.objects.filter(project=autoscaler.project_id, name=autoscaler.deployment)
    if not (deployment := named.select_for_update().first()):
        return f"There is no deployment {autoscaler.deployment}."
    autoscaler.replicas = current = deployment.replicas
    if not current:
        return "The deployment was scaled to 0, which turns autoscaling off."
    recommended, why = _measure(autoscaler, deployment)

    moment, longest = now.timestamp(), max(autoscaler.scale_up_window, autoscaler.scale_down_window)
    # With no history, the size that it finds counts as a recommendation, so it does not shrink at once.
    earlier = autoscaler.recommendations or [(moment - 1, current)]
    history = [*((when, count) for when, count in earlier if when >= moment - longest), (moment, recommended)]
    autoscaler.recommendations = history
    steady = recommending.stabilize(
        current, history, moment, autoscaler.scale_up_window, autoscaler.scale_down_window
    )
    autoscaler.replicas = wanted = min(max(steady, autoscaler.min_replicas), autoscaler.max_replicas)
    if wanted != recommended:
        bound = "max_replicas" if steady > wanted else "min_replicas" if steady < wanted else ""
        held = f"{bound} is {wanted}" if bound else "it changes only by steps, and after its window"
        why += f" That calls for {recommended}, but {held}."
    if wanted != current:
        changes.note(deployment, "Autoscaled", f"{autoscaler} set it from {current} to {wanted}. {why}")
        requests.change_deployment(CLUSTER, deployment, DeploymentChange(replicas=wanted))
    return why


def _measure(autoscaler: Autoscaler, deployment: Deployment) -> tuple[int, str]:
    active = [it for it in deployment.sandboxes if status.is_active(it)]
    nodes = Node.objects.filter(ready=True).in_bulk({it.node_id for it in active if it.node_id})
    ready = [it for it in active if it.ready]
    used = {it: use for it in ready if (use := _millicores(it, nodes.get(it.node_id))) is not None}
    if not used:
        return deployment.replicas, "No ready replica has been measured yet."
    autoscaler.millicores = round(sum(used.values()) / len(used))
    requested = sum(it.requests.get(CPU, 0) for it in used)
    autoscaler.utilization = round(100 * sum(used.values()) / requested) if requested else None
    if target := autoscaler.target_millicores:
        loads = [use / target for use in used.values()]
        why = f"A replica uses {autoscaler.millicores}m of CPU, and the target is {target}m."
    elif all(it.requests.get(CPU) for it in used):
        target = autoscaler.target_utilization or DEFAULT_UTILIZATION
        loads = [100 * use * len(used) / requested / target for use in used.values()]
        why = f"Replicas use {autoscaler.utilization}% of their CPU request, and the target is {target}%."
    else:
        return deployment.replicas, "A replica requests no CPU, so it has no utilization. Give it a request."
    absent = {"unmeasured": len(ready) - len(used), "unready": len(active) - len(ready)}
    return recommending.recommend(deployment.replicas, loads, **absent), why


def _millicores(sandbox: Sandbox, node: Node | None) -> int | None:
    """A sample that began before it was ready would count its start as load."""
    if not (node and node.heartbeat_at and sandbox.ready_at):
        return None
    if node.heartbeat_at - settings.HEARTBEAT_INTERVAL < sandbox.ready_at:
        return None
    use: int | None = node.sandbox_usage.get(sandbox.pk, {}).get(CPU)
    return use
