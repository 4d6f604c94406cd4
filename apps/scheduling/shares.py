"""Where projects stand against their shares, now and over the last day."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta

from django.db.models import BigIntegerField, Count, Sum, Value
from django.db.models.functions import Coalesce, NullIf
from django.utils import timezone

from apps.common import live
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.scheduling import engine
from apps.scheduling.engine.shares import NOTHING, RESOURCES, Amounts
from apps.scheduling.models import Share, ShareSample
from cubespec.resources import ASSUMED_REQUESTS

KEPT, LEAST_INTERVAL = timedelta(days=1), timedelta(seconds=30)
USING = (State.STARTING, State.RUNNING, State.RESTARTING)


@dataclass
class Standing:
    share: engine.Share = field(default_factory=engine.Share)
    used: Amounts = NOTHING
    waiting: int = 0

    @property
    def borrowed(self) -> Amounts:
        return self.share.borrowed(self.used)


def standings(projects: Collection[int] | None = None) -> dict[int, Standing]:
    """Of the projects that have a share, or sandboxes that run or wait. Use is counted as the engine does."""
    among = {} if projects is None else {"project__in": projects}
    found = {
        it.project_id: Standing(engine.Share((it.cpu or 0, it.memory or 0), it.weight, it.time_slice))
        for it in Share.objects.filter(**among)
    }
    sums = {
        name: Sum(
            Coalesce(
                NullIf(f"{name}_request", Value(0)), ASSUMED_REQUESTS[name], output_field=BigIntegerField()
            )
        )
        for name in RESOURCES
    }
    sandboxes = Sandbox.objects.filter(**among).order_by().values_list("project")
    for project, cpu, memory in sandboxes.filter(state__in=USING, idle_since=None).annotate(**sums):
        found.setdefault(project, Standing()).used = int(cpu), int(memory)
    for project, count in sandboxes.filter(state=State.PENDING).annotate(count=Count("*")):
        found.setdefault(project, Standing()).waiting = count
    return found


def sample_shares() -> None:
    now = timezone.now()
    ShareSample.objects.filter(at__lt=now - KEPT).delete()
    if not Share.objects.exists() or ShareSample.objects.filter(at__gt=now - LEAST_INTERVAL).exists():
        return
    found = standings()
    # One that has just stopped using anything gets a last sample, which says so.
    stopped = ShareSample.objects.filter(at__gt=now - 5 * LEAST_INTERVAL, cpu__gt=0).values_list(
        "project", flat=True
    )
    ShareSample.objects.bulk_create(
        ShareSample(
            project_id=project,
            at=now,
            cpu=it.used[0],
            memory=it.used[1],
            guaranteed_cpu=it.share.guarantee[0],
            guaranteed_memory=it.share.guarantee[1],
        )
        for project, it in (dict.fromkeys(stopped, Standing()) | found).items()
    )
    live.touch("share")
