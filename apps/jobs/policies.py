"""Kubernetes' rules for what a failure means, and for when a job is over. Nothing here writes."""

from datetime import datetime, timedelta
from typing import NamedTuple

from apps.jobs.models import Job
from cubespec.indexes import Indexes
from cubespec.jobs import DISRUPTION, FailurePolicy, FailureRule, SuccessPolicy
from cubespec.reasons import Reason

FIRST_BACKOFF, LONGEST_BACKOFF = timedelta(seconds=10), timedelta(minutes=6)
SUCCESS, FAILURE, SUSPENDED = "SuccessCriteriaMet", "FailureTarget", "Suspended"
# The cluster ended it, not its own program. Kubernetes gives such a pod the condition DisruptionTarget.
DISRUPTIONS = (
    Reason.DRAINED,
    Reason.TAINTED,
    Reason.NODE_PRESSURE,
    Reason.NODE_LOST,
    Reason.NODE_RESTARTED,
    Reason.NODE_SHUTDOWN,
    Reason.RESTORED,
    Reason.STATE_LOST,
    Reason.RESUME_FAILED,
)


class Verdict(NamedTuple):
    type: str  # SUCCESS or FAILURE.
    reason: str
    message: str


def backoff(failures: int) -> timedelta:
    return min(FIRST_BACKOFF * (1 << min(failures - 1, 10)), LONGEST_BACKOFF)


def _matches(rule: FailureRule, reason: str, exit_code: int | None) -> bool:
    if codes := rule.on_exit_codes:
        return bool(exit_code) and (exit_code in codes.values) == (codes.operator == "In")
    wanted = {(it.type, it.status) for it in rule.on_pod_conditions}
    return reason in DISRUPTIONS and (DISRUPTION, "True") in wanted


def action_for(job: Job, reason: str, exit_code: int | None) -> tuple[str, int | None]:
    """What its failure policy says of a failed attempt, and the number of the rule that does."""
    rules = FailurePolicy.model_validate(job.pod_failure_policy or {}).rules
    matching = ((it.action, number) for number, it in enumerate(rules) if _matches(it, reason, exit_code))
    return next(matching, ("Count", None))


def deadline_of(job: Job) -> datetime | None:
    if job.suspend or not (job.active_deadline_seconds and job.start_time):
        return None
    return job.start_time + timedelta(seconds=job.active_deadline_seconds)


def verdict(job: Job, restarts: int, unfinished: int, now: datetime) -> Verdict | None:
    """In Kubernetes' order. `restarts` and `unfinished` count over its active tasks."""
    if job.failed > job.backoff_limit or restarts >= max(job.backoff_limit, 1):
        message = f"It failed more often than its backoff limit of {job.backoff_limit} allows."
        return Verdict(FAILURE, "BackoffLimitExceeded", message)
    if (deadline := deadline_of(job)) and deadline <= now:
        return Verdict(
            FAILURE, "DeadlineExceeded", f"It was not done within {job.active_deadline_seconds} s."
        )
    if failed := len(Indexes(job.failed_indexes)):
        message = f"{failed} of its {job.completions} indexes failed."
        if job.max_failed_indexes is not None and failed > job.max_failed_indexes:
            return Verdict(FAILURE, "MaxFailedIndexesExceeded", message)
        if failed + job.succeeded >= (job.completions or 0):
            return Verdict(FAILURE, "FailedIndexes", message)
    if (number := _met_rule(job)) is not None:
        return Verdict(SUCCESS, "SuccessPolicy", f"It met rule {number} of its success policy.")
    if not unfinished and job.succeeded >= (1 if job.completions is None else job.completions):
        return Verdict(SUCCESS, "CompletionsReached", "Enough of its tasks succeeded.")
    return None


def _met_rule(job: Job) -> int | None:
    if not (job.success_policy and job.succeeded):
        return None
    succeeded = Indexes(job.completed_indexes)
    for number, rule in enumerate(SuccessPolicy.model_validate(job.success_policy).rules):
        among = Indexes(rule.succeeded_indexes) if rule.succeeded_indexes else succeeded
        if succeeded.count_among(among) >= (rule.succeeded_count or len(among)):
            return number
    return None


def tasks_left(job: Job) -> int | None:
    """Those that have yet to succeed or to fail for good. None for a job that ends at its first success."""
    if job.completions is None:
        return None
    return job.completions - job.succeeded - len(Indexes(job.failed_indexes))
