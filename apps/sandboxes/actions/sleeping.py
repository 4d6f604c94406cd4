"""An idle sandbox's sleep: a pause that its callers do not notice, since any use ends it."""

from django.db import transaction
from django.utils import timezone

from apps.common import metrics
from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes.actions import changes, pausing
from apps.sandboxes.models import OnIdle, Sandbox
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import Deadline, PauseFor
from cubespec.durations import format_duration
from cubespec.messages import Report
from cubespec.reasons import Reason


def record_idleness(sandbox: Sandbox, report: Report) -> None:
    """Of a locked sandbox that runs."""
    assert sandbox.node_id
    if not sandbox.idle_after or report.is_idle == bool(sandbox.idle_since):
        return
    since = timezone.now() if report.is_idle else None
    changes.write([sandbox], [{"idle_since": since, "unsaved_bytes": report.unsaved_bytes}])
    note_occupancy_changed([sandbox.node_id])
    if report.is_idle:
        schedule_changed.send(Sandbox)
        sleep_if_asked_to(sandbox)


def sleep_if_asked_to(sandbox: Sandbox) -> None:
    is_spared = sandbox.deadline_kind is Deadline.EVICTION_BACKOFF
    if sandbox.idle_since and sandbox.on_idle == OnIdle.PAUSE and not is_spared:
        put_to_sleep(sandbox)


def put_to_sleep(sandbox: Sandbox, occasion: str = "") -> None:
    """Its node refuses if it has been used meanwhile."""
    message = f"It was idle for {format_duration(sandbox.idle_after or 0)}{occasion}. Any use wakes it."
    pausing.begin_pause(sandbox, PauseFor.KEEPING, Reason.IDLE, message)
    metrics.count("sleeps")


@transaction.atomic
def wake(sandbox: Sandbox) -> None:
    """Unless it has been paused for another reason meanwhile."""
    if (current := changes.lock_one(pk=sandbox.pk)) and current.is_away_for_idleness:
        pausing.queue_paused(current, "A call woke it.")
