"""Counts each attempt that has ended, once: in the transaction that takes its task out of the active ones."""

from collections.abc import Sequence
from datetime import datetime

from apps.jobs import policies
from apps.jobs.actions.changes import set_condition
from apps.jobs.models import Job, Task
from apps.jobs.policies import FAILURE, SUCCESS
from apps.sandboxes.states import FINISHED, State
from cubespec.indexes import Indexes
from cubespec.reasons import MADE_ROOM, Reason


def has_ended(task: Task) -> bool:
    return task.sandbox is None or task.sandbox.state in (*FINISHED, State.DELETED)


def count(job: Job, tasks: Sequence[Task], now: datetime) -> None:
    """For a locked job, and those of its active tasks whose sandboxes have ended."""
    for task in sorted(tasks, key=lambda it: (it.sandbox and it.sandbox.ended_at) or now):
        sandbox = task.sandbox
        if sandbox and sandbox.state == State.SUCCEEDED:
            task.state, task.cause = Task.State.SUCCEEDED, ""
            job.succeeded, job.failures_in_a_row, job.retry_at = job.succeeded + 1, 0, None
            if sandbox.started_at and sandbox.ended_at and not sandbox.pauses:
                job.timed_tasks += 1
                job.timed_seconds += (sandbox.ended_at - sandbox.started_at).total_seconds()
        else:
            _count_failure(job, task, now)
        if sandbox and sandbox.state in FINISHED:
            task.last_ended = sandbox
        task.sandbox, task.attempts = None, task.attempts + 1
        task.save()
    for name, state in (("completed_indexes", Task.State.SUCCEEDED), ("failed_indexes", Task.State.FAILED)):
        if indexes := [it.index for it in tasks if it.state == state]:
            setattr(job, name, str(Indexes(getattr(job, name)).plus(indexes)))


def _count_failure(job: Job, task: Task, now: datetime) -> None:
    reason, exit_code = (
        (task.sandbox.reason, task.sandbox.exit_code) if task.sandbox else (Reason.DELETED, None)
    )
    task.state, task.retry_at = Task.State.WAITING, None
    if reason == Reason.JOB_ENDED:
        task.state = Task.State.STOPPED
        job.failed += not job.condition(SUCCESS)
        return
    if reason in MADE_ROOM:
        return
    action, rule = policies.action_for(job, reason, exit_code)
    task.cause = f"Exit code {exit_code}" if reason == Reason.ERROR else reason
    if action != "Ignore":
        job.failed, task.failures = job.failed + 1, task.failures + 1
    if action == "FailJob" and not job.condition(SUCCESS, FAILURE):
        message = f"Index {task.index} failed ({task.cause}), which meets rule {rule} of its failure policy."
        set_condition(job, FAILURE, True, "PodFailurePolicy", message)
    if job.backoff_limit_per_index is None:
        job.failures_in_a_row += 1
        job.retry_at = now + policies.backoff(job.failures_in_a_row)
    elif action == "FailIndex" or task.failures > job.backoff_limit_per_index:
        task.state = Task.State.FAILED
    else:
        task.retry_at = now + policies.backoff(max(task.failures, 1))
