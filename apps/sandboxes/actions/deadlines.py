"""What happens when a time stored in a row has come."""

from collections.abc import Callable

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.common.isolation import set_aside_on_error
from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes.actions import changes, pausing, restarts, sleeping
from apps.sandboxes.actions.reports import requeue
from apps.sandboxes.models import Event, Expiry, Sandbox, TemplateVersion
from apps.sandboxes.models.sandbox import IN_EVICTION_BACKOFF
from apps.sandboxes.owners import JOB
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, Deadline, PauseFor, State
from cubespec.reasons import Reason

BATCH = 500


def enforce_deadlines() -> None:
    now = timezone.now()
    cannot_pause_yet = IN_EVICTION_BACKOFF & Q(on_expiry=Expiry.PAUSE)
    _for_each(
        Q(state__in=(State.RUNNING, State.PAUSED, *FINISHED), expires_at__lte=now) & ~cannot_pause_yet,
        _expire,
    )
    _for_each(Q(start_by__lte=now), _never_started)
    _for_each(Q(deadline__lte=now), _overdue)
    is_built = Q(next_version__isnull=False, next_version__state=TemplateVersion.State.READY)
    _for_each(is_built & Q(state__in=restarts.MAY_CHANGE_IMAGE), restarts.change_image)


def prune_sandboxes() -> bool:
    """Returns whether there may be more."""
    old = Q(ended_at__lt=timezone.now() - settings.RETENTION)
    spent = old & Q(state__in=FINISHED) & ~Q(owner__startswith=JOB)
    _for_each(spent, lambda it: changes.remove(it, Reason.PRUNED, "It ended long ago."))
    forgotten = list(
        Sandbox.objects.filter(old, state=State.DELETED).order_by().values_list("pk", flat=True)[:BATCH]
    )
    Sandbox.objects.filter(pk__in=forgotten).delete()
    before = timezone.now() - settings.EVENT_RETENTION
    events = [pk for pk, at in Event.objects.values_list("pk", "at")[:BATCH] if at < before]
    Event.objects.filter(pk__in=events).delete()
    return BATCH in (len(forgotten), len(events)) or Sandbox.objects.filter(spent)[BATCH:].exists()


def _for_each(due: Q, act: Callable[[Sandbox], None]) -> None:
    for pk in list(Sandbox.objects.filter(due).order_by().values_list("pk", flat=True)[:BATCH]):
        with set_aside_on_error(f"act on the deadline of sandbox {pk}", sandbox=pk), transaction.atomic():
            if sandbox := changes.lock_one(due, pk=pk):
                act(sandbox)


def _expire(sandbox: Sandbox) -> None:
    if sandbox.is_asleep and sandbox.on_expiry == Expiry.PAUSE:
        pausing.stay_paused(sandbox, Reason.EXPIRED, "Its lifetime ended.")
    elif sandbox.state == State.PAUSED and not sandbox.is_asleep:
        changes.remove(sandbox, Reason.EXPIRED, "It was paused for too long.")
    elif sandbox.state == State.RUNNING and sandbox.on_expiry == Expiry.PAUSE:
        pausing.begin_pause(sandbox, PauseFor.KEEPING, Reason.EXPIRED, "Its lifetime ended.")
    elif sandbox.state == State.RUNNING and sandbox.keeps_results:
        changes.fail(sandbox, Reason.DEADLINE_EXCEEDED, "Its lifetime ended.")
    else:
        changes.remove(sandbox, Reason.EXPIRED, "Its lifetime ended.", graceful=sandbox.is_pod)


def _never_started(sandbox: Sandbox) -> None:
    changes.write([sandbox], [{"start_by": None}])
    changes.remove(sandbox, Reason.QUEUE_TIMEOUT, f"It did not start in time. {sandbox.message}".strip())


def _overdue(sandbox: Sandbox) -> None:
    match sandbox.deadline_kind:
        case Deadline.RESTART:
            restarts.start_again(sandbox)
        case Deadline.START:
            _start_overdue(sandbox)
        case Deadline.SAVE:
            pausing.give_up_pause(sandbox, f"Node {sandbox.node} did not save it in time.")
        case Deadline.EVICTION_BACKOFF:
            assert sandbox.node_id
            changes.write([sandbox], [{"deadline": None, "reason": Reason.NONE, "message": ""}])
            note_occupancy_changed([sandbox.node_id])
            sleeping.sleep_if_asked_to(sandbox)
        case kind:
            if kind is Deadline.TEARDOWN:
                message = (
                    f"Node {sandbox.node} has not confirmed the teardown. If it is down, force the delete."
                )
                changes.note(sandbox, Reason.TEARDOWN_OVERDUE, message, warning=True)
            changes.write([sandbox], [{"deadline": None, "avoided_nodes": []}])
            schedule_changed.send(Sandbox)


def _start_overdue(sandbox: Sandbox) -> None:
    assert sandbox.node
    message = f"Node {sandbox.node} did not start it in time."
    if sandbox.node.ready:
        changes.tear_down(sandbox, State.PENDING, Reason.START_OVERDUE, message, warning=True)
    else:
        changes.note(sandbox, Reason.START_OVERDUE, message, warning=True)
        requeue(sandbox, Reason.START_OVERDUE, message)
