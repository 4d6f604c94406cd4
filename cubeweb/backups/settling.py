"""Squares a restored database with what an archive lacks. Import it only after `django.setup()`."""

from datetime import datetime, timedelta

from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from apps.nodes.actions import mark_silent_nodes
from apps.nodes.models import Node
from apps.sandboxes.actions import blobs, changes, held_states, reports
from apps.sandboxes.models import Blob, CachedStep, HeldState, Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from cubespec.messages import Outcome, Report
from cubespec.reasons import Reason

REASON = Reason.RESTORED.value
MESSAGE = "The cluster was restored from a backup, which holds no running VM."


def _take_off_its_node(sandbox: Sandbox) -> None:
    assert sandbox.node
    if sandbox.state in (State.STARTING, State.RESTARTING):
        changes.note(sandbox, REASON, MESSAGE)
        reports.requeue(sandbox, REASON, MESSAGE, avoid=False)
    else:
        lost = Report(generation=sandbox.generation, outcome=Outcome.LOST, reason=REASON, message=MESSAGE)
        reports.record_report(sandbox.node, sandbox.pk, lost)


@transaction.atomic
def settle(backed_up_at: datetime) -> None:
    now = timezone.now()
    # Or else the first sweep would delete all that an old archive was kept for.
    age = max(now - backed_up_at, timedelta())
    Sandbox.objects.filter(state=State.PAUSED).update(expires_at=F("expires_at") + age)
    only_cached = Blob.objects.filter(sandboxes=None, snapshots=None, template_versions=None, results=None)
    CachedStep.objects.filter(blobs__in=only_cached).delete()
    blobs.unreferenced().delete()
    for sandbox in Sandbox.objects.filter(state__in=HOLDING_ROOM).values_list("pk", flat=True):
        _take_off_its_node(*changes.lock(pk=sandbox))
    for name in HeldState.objects.values_list("pk", flat=True):
        held_states.lose(
            HeldState.objects.filter(pk=name), "Its saved state was not uploaded before the backup."
        )
    Node.objects.filter(ready=True).update(heartbeat_due_at=now)
    mark_silent_nodes()
    connection.run_on_commit.clear()  # Hints, for a cluster that does not run yet.
