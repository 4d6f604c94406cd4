"""Makes, pauses, resumes and stops the sandboxes of a locked job."""

import contextlib
from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import Q

from apps.accounts.actors import CLUSTER
from apps.common.errors import parse
from apps.jobs.models import Job, Task, VariableBlock
from apps.jobs.policies import FAILURE
from apps.sandboxes.actions import changes, pausing, quotas, results
from apps.sandboxes.actions.quotas import OverQuota
from apps.sandboxes.actions.requests import create_sandbox
from apps.sandboxes.models import Sandbox, TemplateVersion, random_word
from apps.sandboxes.states import FINISHED, Deadline, State
from cubespec.deployments import is_pod_template
from cubespec.jobs import INDEX_VARIABLE
from cubespec.labels import JOB_INDEX, JOB_NAME, OLD_JOB_NAME
from cubespec.reasons import Reason
from cubespec.requests import NewSandbox

BATCH = 50
MOST_QUEUED = 100  # Further tasks get no row until some of these have a node.


def is_suspended(sandbox: Sandbox) -> bool:
    return sandbox.state in (State.PAUSING, State.PAUSED) and sandbox.reason == Reason.SUSPENDED


def is_ending(sandbox: Sandbox) -> bool:
    return sandbox.state == State.TERMINATING and sandbox.state_after_teardown in (*FINISHED, State.DELETED)


def has_never_run(sandbox: Sandbox) -> bool:
    return sandbox.state == State.PENDING and not sandbox.started_at


def next_tasks(job: Job, most: int, now: datetime, *, takes_new: bool = True) -> list[Task]:
    """Those to retry, and then new ones, lowest first."""
    waiting = job.tasks.filter(Q(retry_at=None) | Q(retry_at__lte=now), state=Task.State.WAITING)
    tasks = list(waiting[:most])
    end = job.next_index + (most - len(tasks)) * takes_new
    end = end if job.completions is None else min(end, job.completions)
    return tasks + [Task(job=job, index=index) for index in range(job.next_index, end)]


def add(job: Job, tasks: Sequence[Task], queued_as_of: datetime | None) -> None:
    """A refusal keeps those that were made before it, except in a gang."""
    numbers = {it.index // VariableBlock.SIZE for it in tasks} if job.variable_names else ()
    blocks = dict(job.variable_blocks.filter(number__in=numbers).values_list("number", "rows"))
    before = job.next_index, job.template_version
    try:
        with transaction.atomic() if job.gang else contextlib.nullcontext():
            for task in tasks:
                number, position = divmod(task.index, VariableBlock.SIZE)
                _add(job, task, blocks[number][position] if blocks else {}, queued_as_of)
    except Exception as error:
        if job.gang:
            job.next_index, job.template_version = before
            _for_all(error, len(tasks))
        raise


def _for_all(error: Exception, count: int) -> None:
    if isinstance(error, OverQuota):
        error.needs = {name: amount * count for name, amount in error.needs.items()}


def request_for(job: Job, index: int, variables: dict[str, str]) -> NewSandbox:
    source, stem = job.sandbox, job.name[: 56 - len(str(index))].rstrip(".-")
    indexed = {JOB_INDEX: str(index)} if job.completion_mode == "Indexed" else {}
    supplied = {"JOB_NAME": job.name, INDEX_VARIABLE: str(index)}
    supplied |= {"JOB_COMPLETIONS": str(job.completions)} if job.completions else {}
    fields = {
        "name": f"{stem}-{index}-{random_word(5)}",
        "project": job.project.name,
        "labels": source.get("labels", {}) | {JOB_NAME: job.name, OLD_JOB_NAME: job.name} | indexed,
        "annotations": source.get("annotations", {}) | indexed,
        "env": supplied | source.get("env", {}) | variables,
    }
    return parse(NewSandbox, ({"private_network": f"job-{job.name}"} if job.gang else {}) | source | fields)


def _pinned_version(job: Job) -> TemplateVersion | None:
    """It is read under a lock, as its build may end just now."""
    if job.template_version and not job.template_version.is_ready:
        quotas.hold(job.project)  # First, as everyone does who locks both.
        versions = TemplateVersion.objects.select_for_update().exclude(state=TemplateVersion.State.FAILED)
        return versions.filter(pk=job.template_version_id or 0).first()
    return job.template_version


def _add(job: Job, task: Task, variables: dict[str, str], queued_as_of: datetime | None) -> None:
    request = request_for(job, task.index, variables)
    assert request.name
    task.sandbox, _ = create_sandbox(
        CLUSTER,
        request,
        owner=job.owner,
        made_for=job.created_by,
        version=_pinned_version(job),
        is_pod=is_pod_template(request),
        host_name=request.name.rpartition("-")[0],
        gang=f"job {job.pk}" if job.gang else "",
        queued_as_of=queued_as_of,
    )
    task.state, task.retry_at = Task.State.ACTIVE, None
    task.save()
    job.sandboxes.add(task.sandbox)
    job.next_index, job.template_version = max(job.next_index, task.index + 1), task.sandbox.template_version


def _withdraw(task: Task, sandbox: Sandbox, reason: str, message: str, state: Task.State) -> None:
    changes.remove(sandbox, reason, message)
    task.sandbox, task.state = None, state
    task.save()


def _locked(tasks: Sequence[Task]) -> list[tuple[Task, Sandbox]]:
    by_sandbox = {it.sandbox_id: it for it in tasks if it.sandbox_id}
    locked = changes.lock_with_nodes(list(by_sandbox))
    return [(by_sandbox[it.pk], it) for it in locked if it.state not in (*FINISHED, State.DELETED)]


def can_be_suspended(sandbox: Sandbox) -> bool:
    """One that is starting is paused once it runs, as it may have begun its work already."""
    has_state = sandbox.state in (State.PENDING, State.RUNNING, State.PAUSING)
    return has_state and sandbox.deadline_kind is not Deadline.EVICTION_BACKOFF


def suspend(job: Job, tasks: Sequence[Task]) -> None:
    message = f"{job.owner} {'is suspended' if job.suspend else 'has a lower parallelism now'}."
    for task, sandbox in _locked(tasks):
        if sandbox.state == State.PENDING and (has_never_run(sandbox) or not sandbox.saved_state):
            _withdraw(task, sandbox, Reason.SUSPENDED, message, Task.State.WAITING)
        elif can_be_suspended(sandbox):
            pausing.pause_to_keep(sandbox, Reason.SUSPENDED, message)


def resume(job: Job, tasks: Sequence[Task]) -> None:
    try:
        with transaction.atomic() if job.gang else contextlib.nullcontext():
            for _, sandbox in _locked(tasks):
                pausing.queue_paused(sandbox, f"{job.owner} goes on.")
    except OverQuota as error:
        _for_all(error, len(tasks) if job.gang else 1)
        raise


def stop(job: Job, tasks: Sequence[Task], message: str) -> None:
    """Those that have run stay, with their logs and outputs."""
    for task, sandbox in _locked(tasks):
        if has_never_run(sandbox):
            _withdraw(task, sandbox, Reason.JOB_ENDED, message, Task.State.STOPPED)
            job.failed += bool(job.condition(FAILURE))
        elif not is_ending(sandbox):
            results.keep_from_saved_state(sandbox)
            changes.fail(sandbox, Reason.JOB_ENDED, message)


def give_up_resumes(tasks: Sequence[Task]) -> None:
    """Nobody is there to resume these by hand, so they fail and are tried anew."""
    for _, sandbox in _locked(tasks):
        if (sandbox.state, sandbox.reason) == (State.PAUSED, Reason.RESUME_FAILED):
            results.keep_from_saved_state(sandbox)
            changes.fail(sandbox, sandbox.reason, sandbox.message)
