"""Works out where a job stands."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Min

from apps.jobs import policies
from apps.jobs.actions import attempts
from apps.jobs.models import Job, Task
from apps.jobs.policies import FAILURE, SUCCESS
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State


def record(job: Job, sandboxes: Sequence[Sandbox], obstacle: str, now: datetime) -> None:
    """`sandboxes` are those of its active tasks."""
    live = [it for it in sandboxes if not (attempts.is_suspended(it) or attempts.is_ending(it))]
    running = [it for it in live if it.state == State.RUNNING]
    job.active, job.running, job.ready = len(live), len(running), sum(it.ready for it in live)
    job.terminating = sum(map(attempts.is_ending, sandboxes))
    job.estimated_end = _estimated_end(job, running, now)
    if outcome := job.condition(SUCCESS, FAILURE):
        final = Job.State.COMPLETE if outcome["type"] == SUCCESS else Job.State.FAILED
        job.state, job.message = final if job.finished_at else Job.State.STOPPING, outcome["message"]
    elif job.suspend:
        job.state, job.message = Job.State.SUSPENDED, ""
    else:
        job.state = Job.State.RUNNING if running else Job.State.WAITING
        job.message = obstacle or _why_tasks_wait(job, live, now)


def next_retry(job: Job, now: datetime) -> datetime | None:
    if job.backoff_limit_per_index is None:
        return job.retry_at if job.retry_at and job.retry_at > now else None
    waiting = job.tasks.filter(state=Task.State.WAITING, retry_at__gt=now)
    first: datetime | None = waiting.aggregate(at=Min("retry_at"))["at"]
    return first


def _why_tasks_wait(job: Job, live: Sequence[Sandbox], now: datetime) -> str:
    waiting = [it for it in live if it.state == State.PENDING and it.tried_in and it.message]
    if waiting:
        first = min(waiting, key=lambda it: it.created_at)
        return f"{len(waiting)} {'waits' if len(waiting) == 1 else 'wait'} for a node. {first.message}"
    if not live and (retry_at := next_retry(job, now)):
        return f"After a failure, it tries again at {retry_at:%H:%M:%S} UTC."
    return ""


def _estimated_end(job: Job, running: Sequence[Sandbox], now: datetime) -> datetime | None:
    """The work that is left, at the mean time of a task, shared among as many as run now."""
    if not (job.timed_tasks and running and (left := policies.tasks_left(job))) or job.condition(
        SUCCESS, FAILURE
    ):
        return None
    mean = job.timed_seconds / job.timed_tasks
    done = [min((now - (it.started_at or now)).total_seconds(), mean) for it in running]
    seconds = max((left * mean - sum(done)) / len(running), mean - min(done))
    return (now + timedelta(seconds=min(seconds, 10**9))).replace(microsecond=0)
