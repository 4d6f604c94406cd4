"""The one way in which a job's status changes."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any

from django.utils import timezone

from apps.common import hints, live
from apps.common.subscriptions import Subscriptions
from apps.jobs.models import Job
from apps.jobs.signals import job_finished

SWEEP_TASK = "jobs.sweep"
UNSEEN = {"due_at", "seen", "needs", "next_index", "timed_tasks", "timed_seconds", "template_version_id"}


def _versions(job_ids: list[int]) -> list[tuple[int, float]]:
    found = dict(Job.objects.filter(pk__in=job_ids).values_list("pk", "version"))
    return [(pk, found.get(pk, math.inf)) for pk in job_ids]


versions: Subscriptions[int] = Subscriptions("jobs", _versions)


def wake(**_: Any) -> None:
    hints.send_unless_queued(SWEEP_TASK)


def announce(job: Job) -> None:
    versions.send([(job.pk, job.version)])
    live.touch("job")


@contextlib.contextmanager
def writing(job: Job) -> Iterator[None]:
    """Store what the block sets on a locked job, and tell whoever listens if they would see a difference."""
    before = copy.copy(job)
    yield
    columns = (it.attname for it in Job._meta.concrete_fields)
    changed = {name for name in columns if getattr(job, name) != getattr(before, name)}
    if changed - UNSEEN:
        job.version += 1
        changed.add("version")
        announce(job)
    job.save(update_fields=changed)
    if job.finished_at and not before.finished_at:
        job_finished.send(Job, job=job)


def set_condition(job: Job, kind: str, holds: bool, reason: str, message: str) -> None:
    moment = timezone.now().strftime("%Y-%m-%dT%H:%M:%SZ")
    condition = {"type": kind, "status": str(holds), "reason": reason, "message": message}
    condition |= {"lastProbeTime": moment, "lastTransitionTime": moment}
    job.conditions = list(({it["type"]: it for it in job.conditions} | {kind: condition}).values())
