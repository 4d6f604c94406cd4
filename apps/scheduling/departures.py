"""The plans for a node that is drained or lost, from the view and the rows of its sandboxes."""

from collections.abc import Callable
from datetime import datetime

from apps.nodes import health
from apps.nodes.models import Node
from apps.sandboxes import fates
from apps.sandboxes.actions.changes import RELATED
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from apps.scheduling import engine
from apps.scheduling.view import ClusterView
from cubespec.placement import Taint
from cubespec.reasons import Fate

UNREACHABLE = Taint(key=health.UNREACHABLE, effect="NoExecute")


def _departures(
    node: Node, fate_there: Callable[[Sandbox, engine.Workload], Fate]
) -> Callable[[engine.Workload], engine.Departure]:
    """Those on other nodes can only be evicted, and are read as they turn out to be victims."""
    rows = Sandbox.objects.select_related(*RELATED)
    known: dict[str, Sandbox | None] = {it.pk: it for it in rows.filter(node=node, state__in=HOLDING_ROOM)}

    def departure(workload: engine.Workload) -> engine.Departure:
        if workload.key not in known:
            known[workload.key] = rows.filter(pk=workload.key).first()
        if not (sandbox := known[workload.key]):
            return engine.Departure(Fate.TERMINATED, is_ready=False)
        fate = fate_there(sandbox, workload) if workload.node == node.name else fates.at_eviction(sandbox)
        is_healthy = sandbox.ready and bool(sandbox.node and sandbox.node.ready)
        return engine.Departure(fate, is_healthy, sandbox.priority)

    return departure


def plan_drain(
    view: ClusterView, node: Node, *, force: bool, begun_at: datetime | None = None
) -> list[engine.Move]:
    """The whole plan, or for a drain that has begun, its next round."""

    def fate(sandbox: Sandbox, _: engine.Workload) -> Fate:
        came_later = begun_at and sandbox.placed_at and sandbox.placed_at > begun_at
        stays = came_later or not node.ready or (sandbox.volume_names and not force)
        return Fate.STAYS if stays else fates.at_eviction(sandbox)

    view.load_budgets()
    return engine.what_if_drained(
        view.cluster, node.name, view.profiles, departures=_departures(node, fate), only_now=bool(begun_at)
    )


def plan_loss(view: ClusterView, node: Node) -> list[engine.Move]:
    def fate(sandbox: Sandbox, workload: engine.Workload) -> Fate:
        waits = health.seconds_tolerated(workload.tolerations, UNREACHABLE) == float("inf")
        return Fate.STAYS if waits else fates.at_loss(sandbox)

    view.load_budgets()
    return engine.what_if_lost(view.cluster, node.name, view.profiles, departures=_departures(node, fate))


def obstacle_of(move: engine.Move, node: Node) -> str:
    """What keeps a sandbox on a node that is being drained. One that came after the start may stay."""
    if move.blocked_by:
        return f"is held by the disruption budget {', '.join(move.blocked_by)}"
    if not node.ready:
        return f"cannot be moved while node {node} is not ready"
    if volumes := ", ".join(it.name for it in move.workload.volumes):
        return f"is held by the volume {volumes}, which cannot leave the node (--force evicts it)"
    return ""
