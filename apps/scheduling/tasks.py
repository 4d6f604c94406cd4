from celery import shared_task

from apps.accounts.actions import prune_accounts
from apps.common import hints
from apps.nodes.heartbeats import prune_usage
from apps.sandboxes.actions.blobs import prune_blobs
from apps.sandboxes.actions.deadlines import enforce_deadlines, prune_sandboxes
from apps.sandboxes.actions.snapshots import prune_snapshots
from apps.scheduling.actions.evictions import advance_drains, enforce_taints, watch_nodes
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import shared_view
from apps.scheduling.waking import SCHEDULE_TASK, wake

_scheduler = Scheduler(shared_view)


@shared_task(name=SCHEDULE_TASK)
def schedule() -> None:
    hints.note_begun(SCHEDULE_TASK)
    if _scheduler.run_pass():
        wake()  # Through the queue, so that sweeps get their turn.


@shared_task(name="scheduling.sweep")
def sweep() -> None:
    """Acts on time, and makes up for any lost message."""
    watch_nodes()
    enforce_deadlines()
    enforce_taints()
    advance_drains(shared_view)
    schedule()


@shared_task(name="scheduling.prune")
def prune() -> None:
    if prune_sandboxes():
        hints.send_on_commit("scheduling.prune")  # Through the queue, so that passes get their turn.
    prune_snapshots()
    prune_accounts()
    prune_usage()


@shared_task(name="scheduling.prune_store")
def prune_store() -> None:
    prune_blobs()
