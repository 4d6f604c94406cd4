"""Takes sandboxes off nodes that have a NoExecute taint, or that are being drained."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.nodes.actions import end_drain
from apps.nodes.models import Node, Taint
from apps.sandboxes.actions import changes, pausing
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling.models import BindingLock
from apps.scheduling.view import ClusterView
from apps.scheduling.workloads import RELATED, as_engine_taint, as_workload
from cubespec.placement import Toleration

# A running sandbox has a deadline only in the respite after a failed pause.
EVICTABLE = Q(state=State.STARTING) | Q(state=State.RUNNING, deadline=None)


def _evictable_on(nodes: Sequence[int]) -> QuerySet[Sandbox]:
    """A node that is not ready can neither pause nor stop anything."""
    return Sandbox.objects.filter(EVICTABLE, node__in=nodes, node__ready=True).select_related(*RELATED)


def _evict(sandbox: Sandbox, reason: str, message: str, *, by_taint: bool = False) -> None:
    with transaction.atomic():
        if current := changes.locking().filter(pk=sandbox.pk, version=sandbox.version).first():
            changes.write([current], [{"outstayed_taint": by_taint}])
            pausing.evict(current, reason, message)


def _tolerates(tolerations: Sequence[Toleration], taint: Taint, now: datetime) -> bool:
    """As in Kubernetes, the first toleration that matches says for how long."""
    wanted = as_engine_taint(taint)
    if (toleration := next((it for it in tolerations if it.tolerates(wanted)), None)) is None:
        return False
    seconds = toleration.toleration_seconds
    return seconds is None or (now - taint.added_at).total_seconds() < seconds


def enforce_taints() -> None:
    taints, now = defaultdict(list), timezone.now()
    for taint in Taint.objects.filter(effect=Taint.Effect.NO_EXECUTE):
        taints[taint.node_id].append(taint)
    for sandbox in _evictable_on(list(taints)):
        tolerations = as_workload(sandbox).tolerations
        assert sandbox.node_id
        if refused := [it for it in taints[sandbox.node_id] if not _tolerates(tolerations, it, now)]:
            _evict(sandbox, "Tainted", f"Node {sandbox.node} has the taint {refused[0]}.", by_taint=True)


def advance_drains(view: ClusterView) -> None:
    """Move as many as the budgets allow now. Those that come later, tolerating the cordon, may stay."""
    for node in Node.objects.exclude(drain_started_at=None):
        earlier = Q(placed_at__lte=node.drain_started_at)
        if not node.sandboxes.filter(earlier, state__in=HOLDING_ROOM).exists():
            end_drain(node)
            continue
        with view.fresh(), transaction.atomic():
            BindingLock.objects.select_for_update().get_or_create(pk=1)
            view.load_budgets()
            for sandbox in _evictable_on([node.pk]).filter(earlier).order_by("-priority", "created_at"):
                workload = as_workload(sandbox)
                if sandbox.state == State.RUNNING:
                    if any(budget.allowed < 1 for budget in view.cluster.budgets_over(workload)):
                        continue
                    view.cluster.charge_budgets(workload)
                _evict(sandbox, "Drained", f"Node {node} is being drained.")
