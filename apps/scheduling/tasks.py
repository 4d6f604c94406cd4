from collections.abc import Callable, Sequence

from celery import shared_task

from apps.accounts.actions import prune_accounts
from apps.common import hints
from apps.common.isolation import set_aside_on_error
from apps.nodes.heartbeats import prune_usage
from apps.sandboxes.actions.blobs import check_ahead, prune_blobs
from apps.sandboxes.actions.deadlines import enforce_deadlines, prune_sandboxes
from apps.sandboxes.actions.snapshots import prune_snapshots
from apps.scheduling.actions.binding import prune_decisions
from apps.scheduling.actions.drains import advance_drains
from apps.scheduling.actions.evictions import enforce_taints, watch_held_states, watch_nodes
from apps.scheduling.gangs import keep_together
from apps.scheduling.passes import Scheduler
from apps.scheduling.shares import sample_shares
from apps.scheduling.view import shared_view
from apps.scheduling.waking import SCHEDULE_TASK, wake

_scheduler = Scheduler(shared_view)


@shared_task(name=SCHEDULE_TASK)
def schedule(*, reviews: bool = False) -> None:
    hints.note_begun(SCHEDULE_TASK)
    if _scheduler.run_pass(reviews=reviews):
        wake()  # Through the queue, so that sweeps get their turn.


@shared_task(name="scheduling.sweep")
def sweep() -> None:
    """Acts on time, and makes up for any lost message."""
    _each_by_itself(
        watch_nodes,
        enforce_deadlines,
        enforce_taints,
        watch_held_states,
        _advance_drains,
        keep_together,
        _review_queue,
    )


def _review_queue() -> None:
    schedule(reviews=True)


def _advance_drains() -> None:
    advance_drains(shared_view)


def _each_by_itself(*steps: Callable[[], object]) -> bool:
    """Returns whether any step has more to do."""
    has_more = False
    for step in steps:
        with set_aside_on_error(f"run {step.__name__}"):
            has_more |= bool(step())
    return has_more


@shared_task(name="scheduling.prune")
def prune() -> None:
    if _each_by_itself(
        prune_sandboxes, prune_decisions, prune_snapshots, prune_accounts, prune_usage, sample_shares
    ):
        hints.send_on_commit("scheduling.prune")  # Through the queue, so that passes get their turn.


@shared_task(name="scheduling.prune_store")
def prune_store(only: Sequence[str] = ()) -> None:
    prune_blobs(only)


@shared_task(name="scheduling.check_store")
def check_store() -> None:
    check_ahead()
