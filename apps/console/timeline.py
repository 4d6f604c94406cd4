"""Turns sandboxes' events into rows of spans: when each waited, ran, slept and gave way."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from apps.sandboxes.models import Event, Eviction, Sandbox
from apps.sandboxes.states import State
from cubespec.reasons import MADE_ROOM, Reason

AXIS_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400, 604_800)
MOST_TICKS = 6
THINNEST_PERCENT = 0.3


class Phase(NamedTuple):
    label: StrOrPromise
    look: str


WAITING, STARTING = Phase(_("Waiting"), "waiting"), Phase(_("Starting"), "busy")
RUNNING, DISPLACED = Phase(_("Running"), "good"), Phase(_("Gave way, or moved"), "leaving")
ASLEEP, PAUSED = Phase(_("Asleep"), "asleep"), Phase(_("Paused"), "quiet")
PHASES = (WAITING, STARTING, RUNNING, DISPLACED, ASLEEP, PAUSED)

ENDINGS = (
    Reason.COMPLETED,
    Reason.ERROR,
    Reason.OOM_KILLED,
    Reason.UNHEALTHY,
    Reason.VM_STOPPED,
    Reason.NODE_LOST,
)
# The phase that each kind of event begins. Other events change none.
BEGUN_BY: dict[str, Phase] = {
    reason: phase
    for phase, reasons in (
        (WAITING, (Reason.CREATED, Reason.RESUMING, Reason.ROLLED_BACK, Reason.REFUSED, Reason.START_FAILED)),
        (WAITING, (Reason.START_OVERDUE, Reason.FROM_CHECKPOINT, Reason.CLUSTER_STOPPED)),
        # One that has ended waits to restart, unless its row ends here.
        (WAITING, ENDINGS),
        (STARTING, (Reason.SCHEDULED,)),
        (
            RUNNING,
            (Reason.STARTED, Reason.RESUMED, Reason.BOOTED_FROM_DISK, Reason.BUSY, Reason.PAUSE_FAILED),
        ),
        (DISPLACED, (*MADE_ROOM, Reason.DRAINED, Reason.TAINTED, Reason.NODE_PRESSURE)),
        (ASLEEP, (Reason.IDLE,)),
        (PAUSED, (Reason.PAUSED, Reason.SUSPENDED, Reason.EXPIRED, Reason.RESUME_FAILED)),
    )
    for reason in reasons
}
LAST_MOMENT = timedelta(seconds=1)  # The event that ends a sandbox comes just before its end.


class Span(NamedTuple):
    phase: Phase
    event: Event
    seconds: float
    x: str  # In percent, as is the width.
    width: str

    @property
    def caption(self) -> str:
        event = self.event
        if self.phase is RUNNING:
            return event.node
        if event.preemptor:
            return gettext("for %(name)s") % {"name": event.preemptor}
        if event.reason in (Reason.PREEMPTED, Reason.RECLAIMED, Reason.TIME_SLICE_ENDED):
            return gettext("for another project")
        return gettext("left %(node)s") % {"node": event.node} if self.phase is DISPLACED else ""


class Timeline(NamedTuple):
    rows: list[tuple[Sandbox, list[Span]]]
    ticks: list[tuple[str, datetime]]
    shows: str  # How precise the times on its axis are.
    phases: Sequence[Phase] = PHASES


def _end_of(sandbox: Sandbox, events: Sequence[Event], now: datetime) -> datetime:
    if sandbox.state == State.DELETED and events:  # It may have finished long before it was deleted.
        last = events[-1]
        was_terminated = BEGUN_BY[last.reason] is DISPLACED and sandbox.on_eviction == Eviction.TERMINATE
        if was_terminated or last.reason in ENDINGS:
            return last.at
    return sandbox.ended_at or now if sandbox.state != State.PENDING else now


def _spans(events: Sequence[Event], last: datetime, start: datetime, length: timedelta) -> Iterator[Span]:
    for event, until in zip(events, [*(it.at for it in events[1:]), last], strict=False):
        if (until := min(until, last)) > (begin := max(event.at, start)):
            x, width = 100 * ((begin - start) / length), 100 * ((until - begin) / length)
            seconds = (until - event.at).total_seconds()
            yield Span(
                BEGUN_BY[event.reason], event, seconds, f"{x:.2f}", f"{max(width, THINNEST_PERCENT):.2f}"
            )


def timeline_of(sandboxes: Sequence[Sandbox], since: datetime | None = None) -> Timeline:
    """It is as long as their lives, but begins no earlier than `since`."""
    now, histories = timezone.now(), defaultdict(list)
    for event in Event.objects.filter(sandbox__in=[it.pk for it in sandboxes] or [""], reason__in=BEGUN_BY):
        histories[event.sandbox_id].append(event)
    start = min((it.created_at for it in sandboxes), default=now)
    start = max(start, since or start)
    ends = {it.pk: _end_of(it, histories[it.pk], now) for it in sandboxes}
    end = max([start + LAST_MOMENT, *ends.values()])
    rows = []
    for sandbox in sorted(sandboxes, key=lambda it: (it.created_at, it.pk)):
        events = histories[sandbox.pk]
        if events and sandbox.ended_at and sandbox.ended_at - events[-1].at < LAST_MOMENT and events[1:]:
            events = events if BEGUN_BY[events[-1].reason] is RUNNING else events[:-1]
        rows.append((sandbox, list(_spans(events, ends[sandbox.pk], start, end - start))))
    seconds = (end - start).total_seconds()
    step = next((it for it in AXIS_STEPS if seconds / it <= MOST_TICKS), int(seconds // MOST_TICKS))
    first = start + timedelta(seconds=-start.timestamp() % step)
    moments = (first + timedelta(seconds=step * it) for it in range(MOST_TICKS + 1))
    ticks = [(f"{100 * ((it - start) / (end - start)):.2f}", it) for it in moments if it < end]
    return Timeline(rows, ticks, "seconds" if step < 60 else "minutes" if step < 86_400 else "days")
