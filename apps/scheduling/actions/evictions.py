"""Takes sandboxes off nodes that have a NoExecute taint, or are lost."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.common.isolation import set_aside_on_error
from apps.nodes import health
from apps.nodes.actions import excuse_silence, mark_silent_nodes
from apps.nodes.models import Taint
from apps.sandboxes.actions import changes, held_states, pausing, reports, restarts
from apps.sandboxes.actions.changes import RELATED
from apps.sandboxes.models import HeldState, Sandbox
from apps.sandboxes.models.sandbox import IN_EVICTION_BACKOFF
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling.models import BindingLock
from apps.scheduling.workloads import as_engine_taint, as_workload
from cubespec.placement import Toleration
from cubespec.reasons import Reason

EVICTABLE = Q(state__in=(State.STARTING, State.RESTARTING, State.RUNNING)) & ~IN_EVICTION_BACKOFF
# A scheduler's first sweep is always recorded, since `cubeweb up` waits for that.
STARTED_AT = timezone.now()


def _evictable_on(nodes: Sequence[int | None]) -> QuerySet[Sandbox]:
    """A node that is not ready can neither pause nor stop anything."""
    return Sandbox.objects.filter(EVICTABLE, node__in=nodes, node__ready=True).select_related(*RELATED)


def _by_itself(sandbox: Sandbox) -> AbstractContextManager[None]:
    return set_aside_on_error(f"evict sandbox {sandbox.pk}", sandbox=sandbox.pk)


def _evict(sandbox: Sandbox, reason: str, message: str) -> None:
    with transaction.atomic():
        if current := changes.lock_one(pk=sandbox.pk, version=sandbox.version):
            pausing.evict(current, reason, message)


def _tolerates(tolerations: Sequence[Toleration], taint: Taint, now: datetime) -> bool:
    return max(0, (now - taint.added_at).total_seconds()) < health.seconds_tolerated(
        tolerations, as_engine_taint(taint)
    )


def watch_nodes() -> None:
    """Mark the silent ones, unless the silence is the control plane's own."""
    now, (sweep, _) = timezone.now(), BindingLock.objects.get_or_create(pk=1)
    since_last = now - sweep.swept_at if sweep.swept_at else None
    if since_last and since_last > settings.NODE_GRACE:
        excuse_silence()
    if since_last is None or since_last > min(settings.NODE_GRACE / 4, now - STARTED_AT):
        BindingLock.objects.update(swept_at=now)
    mark_silent_nodes()
    if health.most_nodes_are_silent():
        excuse_silence()


def enforce_taints() -> None:
    taints: dict[int | None, list[Taint]] = defaultdict(list)
    now = timezone.now()
    for taint in Taint.objects.filter(effect=Taint.Effect.NO_EXECUTE):
        taints[taint.node_id].append(taint)

    def intolerable(sandbox: Sandbox, among: Iterable[Taint]) -> Taint | None:
        tolerations = as_workload(sandbox).tolerations
        return next((it for it in among if not _tolerates(tolerations, it, now)), None)

    for sandbox in _evictable_on(list(taints)):
        with _by_itself(sandbox):
            if reason := intolerable(sandbox, taints[sandbox.node_id]):
                _evict(sandbox, Reason.TAINTED, f"Node {sandbox.node} has the taint {reason}.")
    is_believed = bool(taints) and not health.most_nodes_are_silent()
    cut_off = Sandbox.objects.filter(node__in=list(taints), node__ready=False, state__in=HOLDING_ROOM)
    for sandbox in (cut_off if is_believed else cut_off.filter(node__reason=health.REVOKED)).select_related(
        *RELATED
    ):
        with _by_itself(sandbox):
            assert sandbox.node
            unready = (it for it in taints[sandbox.node_id] if it.key in health.TAINT_FOR_REASON.values())
            # One that could then run twice waits until its node, if that is only cut off, has stopped it.
            is_lost = sandbox.node.reason == health.REVOKED and not restarts.may_start_elsewhere(sandbox)
            if is_lost or intolerable(sandbox, unready):
                with transaction.atomic():
                    if current := changes.lock_one(pk=sandbox.pk, node=sandbox.node, node__ready=False):
                        reports.give_up_on_node(current)


def watch_held_states() -> None:
    """A sandbox waits for the node that has its state, unless that has left or it has a checkpoint."""
    for held in HeldState.objects.exclude(node__ready=True).select_related("node", "sandbox"):
        with _by_itself(held.sandbox):
            row = HeldState.objects.filter(pk=held.pk)
            if held.node is None or held.node.reason == health.REVOKED:
                held_states.lose(row, "The node that had its saved state has left the cluster.")
            elif held.sandbox.checkpoint and held.sandbox.state == State.PENDING and _is_given_up(held):
                held_states.lose(
                    row, f"Node {held.node} had its saved state, and has not been ready for too long."
                )


def _is_given_up(held: HeldState) -> bool:
    taints = Taint.objects.filter(
        node=held.node, key__in=health.TAINT_FOR_REASON.values(), effect=Taint.Effect.NO_EXECUTE
    )
    tolerations = [Toleration.model_validate(it) for it in held.sandbox.placement.get("tolerations", ())]
    is_overdue = any(not _tolerates(tolerations, it, timezone.now()) for it in taints)
    return is_overdue and not health.most_nodes_are_silent()
