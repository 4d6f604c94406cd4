"""Makes the jobs of cron jobs, and keeps their history short."""

import logging
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.actors import CLUSTER, Actor
from apps.accounts.audit import audit
from apps.common import live
from apps.common.errors import Refusal, parse
from apps.jobs.models import CronJob, Job
from apps.kinds import writing
from apps.kinds.binding import binding_of
from apps.sandboxes.models import random_word
from cubespec.jobs import NewJob
from cubespec.schedules import Schedule

SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"
AFTER_A_FAULT = timedelta(seconds=30)

log = logging.getLogger(__name__)


def schedule_of(row: CronJob) -> Schedule:
    return Schedule(row.schedule, row.time_zone, row.scheduled_since or timezone.now())


def sweep() -> None:
    now = timezone.now()
    for pk in list(CronJob.objects.filter(due_at__lte=now).values_list("pk", flat=True)):
        try:
            _advance(pk, now)
        except Exception:  # One bad row must not hold up the others.
            log.exception("Cannot run cron job %s", pk)
            CronJob.objects.filter(pk=pk).update(due_at=now + AFTER_A_FAULT)


def jobs_of(row: CronJob) -> QuerySet[Job]:
    return row.jobs.filter(deleted=False)


@transaction.atomic
def _advance(pk: int, now: datetime) -> None:
    if not (row := CronJob.objects.select_for_update(no_key=True).filter(pk=pk).first()):
        return
    _trim_history(row)
    schedule, row.message = schedule_of(row), ""
    row.due_at = row.next_schedule_time = None if row.suspend else schedule.after(now)
    # Of several times that were missed, only the newest is made up.
    time, since = schedule.last_until(now), max(filter(None, (row.scheduled_since, row.last_schedule_time)))
    if time and time > since and not row.suspend:
        try:
            with transaction.atomic():
                row.message = _run(row, time, now)
        except Refusal as refusal:
            row.message, row.due_at = f"Its job was refused: {refusal.message}", now + AFTER_A_FAULT
    row.save(
        update_fields=[
            "last_schedule_time",
            "last_successful_time",
            "next_schedule_time",
            "message",
            "due_at",
        ]
    )
    live.touch("cronjob")


def _run(row: CronJob, time: datetime, now: datetime) -> str:
    """Returns why it does not, if so."""
    when, limit = f"{time:%Y-%m-%d %H:%M} UTC", row.starting_deadline_seconds
    if limit is not None and (now - time).total_seconds() > limit:
        return f"The run of {when} was left out, as it could not start within {limit} s."
    active = list(jobs_of(row).filter(finished_at=None))
    if active and row.concurrency_policy == "Forbid":
        return f"The run of {when} waits for {active[0].owner}."
    for job in active if row.concurrency_policy == "Replace" else ():
        writing.delete(CLUSTER, job)
    _make_job(CLUSTER, row, str(int(time.timestamp()) // 60), {SCHEDULED_AT: time.isoformat()})
    row.last_schedule_time = time
    return ""


def _make_job(actor: Actor, row: CronJob, suffix: str, annotations: dict[str, str]) -> Job:
    fields = {"name": f"{row.name}-{suffix}", "project": row.project.name}
    request = parse(NewJob, row.job | fields | {"annotations": row.job.get("annotations", {}) | annotations})
    origin = {"cron_job": row, "created_by": actor.name if actor.user else row.created_by}
    return writing.create(actor, Job, binding_of(Job).requested(actor, request) | origin)


def _trim_history(row: CronJob) -> None:
    limits = {
        Job.State.COMPLETE: row.successful_jobs_history_limit,
        Job.State.FAILED: row.failed_jobs_history_limit,
    }
    for state, limit in limits.items():
        finished = list(jobs_of(row).filter(state=state).order_by("-pk"))
        if state == Job.State.COMPLETE:
            times = [row.last_successful_time, *(it.finished_at for it in finished)]
            row.last_successful_time = max(filter(None, times), default=None)
        for job in finished[limit:]:
            writing.delete(CLUSTER, job)


@transaction.atomic
def trigger(actor: Actor, row: CronJob) -> Job:
    """Make one of its jobs now, whatever its schedule and its concurrency policy say."""
    binding_of(CronJob).require(actor, row)
    audit(actor, "trigger", row := writing.lock(row))
    live.touch("cronjob")
    return _make_job(actor, row, f"now-{random_word(5)}", {})
