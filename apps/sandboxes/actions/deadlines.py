"""What happens when a time stored in a row has come."""

import logging
from collections.abc import Callable

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes.actions import changes, pausing, restarts
from apps.sandboxes.actions.reports import requeue
from apps.sandboxes.models import Event, Expiry, Sandbox, TemplateVersion
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, State

BATCH = 500

log = logging.getLogger(__name__)


def enforce_deadlines() -> None:
    now = timezone.now()
    in_respite = Q(state=State.RUNNING, on_expiry=Expiry.PAUSE, deadline__isnull=False)
    _for_each(
        Q(state__in=(State.RUNNING, State.PAUSED, *FINISHED), expires_at__lte=now) & ~in_respite, _expire
    )
    _for_each(Q(start_by__lte=now), _never_started)
    _for_each(Q(deadline__lte=now), _overdue)
    is_built = Q(next_version__isnull=False, next_version__state=TemplateVersion.State.READY)
    _for_each(is_built & Q(state__in=restarts.MAY_CHANGE_IMAGE), restarts.change_image)


def prune_sandboxes() -> bool:
    """Returns whether there may be more. Decisions are bounded for each sandbox, and go with it."""
    old = Q(ended_at__lt=timezone.now() - settings.RETENTION)
    _for_each(old & Q(state__in=FINISHED), lambda it: changes.remove(it, "Pruned", "It ended long ago."))
    forgotten = list(
        Sandbox.objects.filter(old, state=State.DELETED).order_by().values_list("pk", flat=True)[:BATCH]
    )
    Sandbox.objects.filter(pk__in=forgotten).delete()
    before = timezone.now() - settings.EVENT_RETENTION
    events = [pk for pk, at in Event.objects.values_list("pk", "at")[:BATCH] if at < before]
    Event.objects.filter(pk__in=events).delete()
    return (
        BATCH in (len(forgotten), len(events))
        or Sandbox.objects.filter(old, state__in=FINISHED)[BATCH:].exists()
    )


def _for_each(due: Q, act: Callable[[Sandbox], None]) -> None:
    for pk in list(Sandbox.objects.filter(due).order_by().values_list("pk", flat=True)[:BATCH]):
        try:
            with transaction.atomic():
                if sandbox := changes.lock_one(due, pk=pk):
                    act(sandbox)
        except Exception:  # One bad row must not hold up the others.
            log.exception("Cannot act on the deadline of sandbox %s", pk, extra={"sandbox": pk})


def _expire(sandbox: Sandbox) -> None:
    if sandbox.state == State.PAUSED:
        changes.remove(sandbox, "Expired", "It was paused for too long.")
    elif sandbox.state == State.RUNNING and sandbox.on_expiry == Expiry.PAUSE:
        pausing.begin_pause(sandbox, State.PAUSED, "Expired", "Its lifetime ended.")
    else:
        changes.remove(sandbox, "Expired", "Its lifetime ended.", graceful=sandbox.is_pod)


def _never_started(sandbox: Sandbox) -> None:
    changes.write([sandbox], [{"start_by": None}])
    changes.remove(sandbox, "QueueTimeout", f"It did not start in time. {sandbox.message}".strip())


def _overdue(sandbox: Sandbox) -> None:
    if sandbox.state == State.RESTARTING:
        restarts.start_again(sandbox)
        return
    if sandbox.state == State.STARTING and sandbox.node:
        message = f"Node {sandbox.node} did not start it in time."
        if sandbox.node.ready:
            changes.tear_down(sandbox, State.PENDING, "StartOverdue", message, warning=True)
        else:
            changes.note(sandbox, "StartOverdue", message, warning=True)
            requeue(sandbox, "StartOverdue", message)
        return
    if sandbox.state == State.PAUSING and not sandbox.is_saved:
        pausing.give_up_pause(sandbox, f"Node {sandbox.node} did not save it in time.")
        return
    if sandbox.state == State.RUNNING and sandbox.node_id:
        changes.write([sandbox], [{"deadline": None, "reason": "", "message": ""}])
        note_occupancy_changed([sandbox.node_id])
        return
    if sandbox.state in (State.TERMINATING, State.PAUSING):
        message = f"Node {sandbox.node} has not confirmed the teardown. If it is down, force the delete."
        changes.note(sandbox, "TeardownOverdue", message, warning=True)
    changes.write([sandbox], [{"deadline": None, "avoided_nodes": []}])
    schedule_changed.send(Sandbox)
