"""Takes each job's next step. Its work grows with the tasks that are active, not with the job's size."""

import logging
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Count, Q, Sum
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict, Refusal
from apps.jobs import policies
from apps.jobs.actions import attempts, changes, counting, deleting, status
from apps.jobs.actions.attempts import BATCH, MOST_QUEUED
from apps.jobs.models import CronJob, Job, Task
from apps.jobs.policies import FAILURE, SUCCESS, SUSPENDED
from apps.sandboxes.actions import quotas
from apps.sandboxes.actions.changes import ASKED_FOR
from apps.sandboxes.models import Sandbox
from apps.sandboxes.owners import JOB
from apps.sandboxes.states import State
from cubespec.reasons import Reason

AFTER_A_REFUSAL, AFTER_A_FAULT = timedelta(seconds=10), timedelta(seconds=30)

log = logging.getLogger(__name__)


def sweep() -> None:
    """Look at the jobs that are due, or whose tasks have changed, the oldest first. With none: one query."""
    now = timezone.now()
    found = Job.objects.filter(Q(finished_at=None) | Q(due_at__lte=now)).order_by("pk")
    if not (jobs := list(found.only("project", "due_at", "seen", "needs"))):
        return
    active = Task.objects.filter(state=Task.State.ACTIVE).order_by().values_list("job")
    sums = active.annotate(Count("sandbox"), Sum("sandbox__version", default=0))
    tallies = {job: tally for job, *tally in sums}
    room = quotas.room_left({it.project_id for it in jobs if it.needs})
    for job in jobs:
        tally, left = tallies.get(job.pk, [0, 0]), room.get(job.project_id, {})
        if fits := job.needs and all(job.needs.get(name, 0) <= max(it, 0) for name, it in left.items()):
            left |= {name: it - job.needs.get(name, 0) for name, it in left.items()}
        if fits or tally != job.seen or (job.due_at and job.due_at <= now):
            try:
                reconcile(job.pk)
            except Exception:  # One bad row must not hold up the others.
                log.exception("Cannot reconcile job %s", job.pk)
                Job.objects.filter(pk=job.pk).update(seen=tally, needs={}, due_at=now + AFTER_A_FAULT)


@transaction.atomic
def reconcile(job_id: int) -> None:
    rows = Job.objects.select_for_update(of=["self"], no_key=True).select_related("project")
    if not (job := rows.filter(pk=job_id).first()):
        return
    now = timezone.now()
    if job.deleted:
        deleting.remove_some(job)
    elif not job.finished_at:
        with changes.writing(job):
            _advance(job, now)
    elif (expiry := _expiry(job)) and expiry <= now:
        deleting.delete(CLUSTER, job)
    else:
        Job.objects.filter(pk=job.pk).update(due_at=expiry)


def _expiry(job: Job) -> datetime | None:
    if job.finished_at is None or job.ttl_seconds_after_finished is None:
        return None
    return job.finished_at + timedelta(seconds=job.ttl_seconds_after_finished)


def _active(job: Job) -> list[Task]:
    unread = [f"sandbox__{name}" for name in (*ASKED_FOR.split(), "saved_state", "checkpoint")]
    return list(job.tasks.filter(state=Task.State.ACTIVE).select_related("sandbox").defer(*unread))


def _sandbox(task: Task) -> Sandbox:
    assert task.sandbox
    return task.sandbox


def _advance(job: Job, now: datetime) -> None:
    tasks, obstacle, has_acted = _active(job), "", False
    counting.count(job, [it for it in tasks if counting.has_ended(it)], now)
    tasks = [it for it in tasks if it.state == Task.State.ACTIVE]
    job.due_at, job.needs = None, {}
    if not job.condition(SUCCESS, FAILURE):
        _note_suspension(job, now)
        restarts = sum(_sandbox(it).restarts + (_sandbox(it).state == State.RESTARTING) for it in tasks)
        if verdict := policies.verdict(job, restarts, len(tasks), now):
            changes.set_condition(job, verdict.type, True, verdict.reason, verdict.message)
    if outcome := job.condition(SUCCESS, FAILURE):
        if has_acted := bool(going := [it for it in tasks if not attempts.is_ending(_sandbox(it))]):
            attempts.stop(
                job, going if job.gang else going[:BATCH], f"{job.owner} has ended. {outcome['message']}"
            )
        elif not tasks:
            _finish(job, outcome, now)
    else:
        try:
            has_acted = _scale(job, tasks, now)
        except quotas.OverQuota as refusal:
            obstacle, job.needs = f"It waits for its quota. {refusal.message}", refusal.needs
        except Refusal as refusal:
            obstacle, job.due_at = f"It can make no task now. {refusal.message}", now + AFTER_A_REFUSAL
        times = (job.due_at, policies.deadline_of(job), status.next_retry(job, now))
        job.due_at = min(filter(None, times), default=None)
    # What it saw before it acted is what counts, so that no change in between goes unnoticed.
    job.seen = [len(tasks), sum(it.sandbox.version for it in tasks if it.sandbox)]
    if has_acted or obstacle:
        tasks = [it for it in _active(job) if not counting.has_ended(it)]
    status.record(job, list(map(_sandbox, tasks)), obstacle, now)
    if has_acted:
        job.due_at = now
        changes.wake()


def _note_suspension(job: Job, now: datetime) -> None:
    if job.suspend != bool(job.condition(SUSPENDED)):
        reason, message = (
            ("JobSuspended", "It is suspended.") if job.suspend else ("JobResumed", "It goes on.")
        )
        changes.set_condition(job, SUSPENDED, job.suspend, reason, message)
        job.start_time = job.start_time if job.suspend else now
    elif not (job.suspend or job.start_time):
        job.start_time = now


def _finish(job: Job, outcome: dict[str, str], now: datetime) -> None:
    kind = Job.State.COMPLETE if outcome["type"] == SUCCESS else Job.State.FAILED
    changes.set_condition(job, kind.value, True, outcome["reason"], outcome["message"])
    waiting = job.tasks.filter(state=Task.State.WAITING)
    waiting.exclude(cause="").update(state=Task.State.FAILED, retry_at=None)
    waiting.update(state=Task.State.STOPPED)
    job.finished_at, job.retry_at = now, None
    job.due_at = _expiry(job)
    if job.cron_job_id:
        # Not in this transaction, since a cron job is locked before its jobs.
        transaction.on_commit(lambda: CronJob.objects.filter(pk=job.cron_job_id or 0).update(due_at=now))
    changes.wake()


def _scale(job: Job, tasks: list[Task], now: datetime) -> bool:
    """Bring the tasks that may run to its parallelism. Returns whether anything was done."""
    if stuck := [it for it in tasks if _sandbox(it).reason == Reason.RESUME_FAILED]:
        attempts.give_up_resumes(stuck)
    suspended = [it for it in tasks if attempts.is_suspended(_sandbox(it))]
    live = [it for it in tasks if not attempts.is_suspended(_sandbox(it))]
    room = (0 if job.suspend else job.parallelism) - len(live)
    most = job.parallelism if job.gang else BATCH
    if room < 0:
        least_done = sorted(live, key=lambda it: (not attempts.has_never_run(_sandbox(it)), -it.index))
        surplus = [it for it in least_done[:-room] if attempts.can_be_suspended(_sandbox(it))]
        attempts.suspend(job, surplus := surplus[: max(most, BATCH)])
        return bool(surplus)
    if room and suspended:
        attempts.resume(job, suspended[: min(room, most)])
        return True
    if (job.completions is None and job.succeeded) or (job.retry_at and job.retry_at > now):
        return False
    if not job.gang:
        room = min(room, MOST_QUEUED - sum(attempts.has_never_run(_sandbox(it)) for it in live))
    elif status.next_retry(job, now) or any(attempts.is_ending(_sandbox(it)) for it in live):
        return False  # Its members start together.
    # A gang takes new indexes only when all before them have ended.
    new = (
        attempts.next_tasks(job, min(room, most), now, takes_new=not (job.gang and live)) if room > 0 else []
    )
    if new:
        _leave_quota_to_earlier_gang(job)
    # All members of a gang have one place in the queue, or two gangs could each be ahead of the other.
    as_of = next(filter(None, (_sandbox(it).queued_as_of for it in live)), now) if job.gang else None
    attempts.add(job, new, as_of)
    return bool(new)


def _leave_quota_to_earlier_gang(job: Job) -> None:
    """If the quota will have room for it once the project's tasks have ended."""
    gangs = job.project.jobs.filter(gang=True, finished_at=None, deleted=False, pk__lt=job.pk).exclude(
        needs={}
    )
    if not (waiting := list(gangs.order_by("pk").only("name", "needs"))):
        return
    left = quotas.room_left([job.project_id]).get(job.project_id, {})
    tasks = job.project.sandboxes.filter(owner__startswith=JOB, state__in=quotas.AWAKE)
    sums = {name: Sum(column, default=0) for name, column in quotas.WHILE_AWAKE.items()}
    taken = tasks.aggregate(**sums, disk=Sum("disk_limit", default=0), sandboxes=Count("pk"))
    for gang in waiting:
        if all(gang.needs.get(name, 0) <= it + taken[name] for name, it in left.items()):
            raise Conflict(f"The quota's room is kept for the gang of {gang.owner}, which came first.")
