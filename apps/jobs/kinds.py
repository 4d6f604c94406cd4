import json
from typing import Any

from django.db.models import Model, Q, Sum
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import Conflict, Invalid, TooLarge, parse
from apps.jobs.actions import attempts, changes, deleting, requests, schedules
from apps.jobs.models import CronJob, Job, VariableBlock
from apps.kinds import writing
from apps.kinds.binding import Binding, Values
from apps.kinds.rows import discard
from apps.sandboxes.actions import quotas
from apps.sandboxes.owner_templates import admitted, users_among
from cubespec.jobs import MAX_VARIABLE_NAMES, JobTemplate, NewCronJob, NewJob
from cubespec.kinds import cron_job, job
from cubespec.quantity import format_bytes

VARIABLES_IN_A_PROJECT = 1 << 30

# As in Kubernetes, the other settings of a job are fixed once it is made.
MAY_CHANGE = (
    "labels",
    "annotations",
    "parallelism",
    "suspend",
    "backoff_limit",
    "max_failed_indexes",
    "active_deadline_seconds",
    "ttl_seconds_after_finished",
)


def _admit(project: Project, request: JobTemplate, field: str) -> None:
    """Refuse now what every task would be refused for."""
    sandbox = admitted(project, request.sandbox, field)
    if not (sandbox.command or sandbox.awaits_template):
        raise Invalid({f"{field}.command": "is required, since a task without one would never end"})
    if quota := quotas.quota_of(project):
        quotas.check_priority_class(quota, sandbox.priority_class)


class Jobs(Binding[Job]):
    model, kind, existing = Job, job.KIND, Q(deleted=False)
    own_settings = tuple(it for it in JobTemplate.model_fields if it != "variables")

    def columns(self, request: NewJob) -> Values:
        given = request.model_dump(mode="json", exclude={"project", "variables", "variables_upload"})
        for name in ("pod_failure_policy", "success_policy"):
            given[name] = given[name] and getattr(request, name).model_dump(
                mode="json", exclude_defaults=True
            )
        if request.suspend is None:
            del given["suspend"]
        return given | request.resolved() | {"sandbox": request.sandbox.stored()}

    def requested(self, actor: Actor, request: NewJob, known: Job | None = None) -> Values:
        """A job keeps its variables if the request has none."""
        values, variables = super().requested(actor, request, known), request.variables
        if request.variables_upload:
            if variables:
                raise Invalid({"variables_upload": "give only one of this and variables"})
            project = known.project if known else values["project"]
            variables = requests.uploaded_variables(actor, project, request.variables_upload)
        return values | ({"variables": variables} if variables else {})

    def check(self, actor: Actor, row: Job, before: Job | None) -> None:
        request = parse(
            NewJob, {"name": row.name, **self.settings(row), "variables": row.new_variables or []}
        )
        for name, value in self.columns(request).items():
            setattr(row, name, value)
        if before:
            self._check_change(row, before)
        else:
            _admit(row.project, request, "sandbox")
            self._check_variables(row)
        row.due_at = timezone.now()

    def _check_change(self, row: Job, before: Job) -> None:
        now, then = self.settings(row), self.settings(before)
        changed = [name for name in now if now[name] != then[name]]
        changed += ["variables"] if row.new_variables and row.new_variables != before.variables else []
        if fixed := [it for it in changed if it not in MAY_CHANGE or (it == "parallelism" and row.gang)]:
            raise Invalid(
                {fixed[0]: f"cannot change once job {row} is made. Delete it first, or use another name"}
            )
        row.version += bool(changed)

    def _check_variables(self, row: Job) -> None:
        if rows := row.variables:
            row.variable_names = list({name: None for it in rows for name in it})
            if len(row.variable_names) > MAX_VARIABLE_NAMES:
                raise TooLarge({"variables": f"may have at most {MAX_VARIABLE_NAMES} different names"})
            sizes = [len(json.dumps(it)) for it in rows]
            row.variable_bytes, longest = sum(sizes), sizes.index(max(sizes))
            quotas.lock_project(row.project)
            stored = row.project.jobs.aggregate(bytes=Sum("variable_bytes", default=0))["bytes"]
            if stored + row.variable_bytes > VARIABLES_IN_A_PROJECT:
                most = format_bytes(VARIABLES_IN_A_PROJECT)
                raise Conflict(
                    f"A project's jobs may hold {most} of variables. Delete some.", code="too_many"
                )
            try:
                attempts.request_for(row, longest, rows[longest])
            except TooLarge as refusal:
                raise TooLarge({f"variables.{longest}": refusal.message}) from None

    def audited(self, row: Job, before: Job | None) -> Values:
        names = ("completions", "parallelism", "suspend")
        return {it: getattr(row, it) for it in names if not before or getattr(row, it) != getattr(before, it)}

    def saved(self, actor: Actor, row: Job, before: Job | None, **options: Any) -> None:
        rows, size = [] if before else row.variables, VariableBlock.SIZE
        VariableBlock.objects.bulk_create(
            VariableBlock(job=row, number=first // size, rows=rows[first : first + size])
            for first in range(0, len(rows), size)
        )
        changes.announce(row)
        changes.wake()

    def users_of(self, other: Model) -> list[str]:
        return users_among(Job.objects.filter(deleted=False, finished_at=None), other)

    def remove(self, actor: Actor, row: Job) -> None:
        deleting.delete(actor, row)


class CronJobs(Binding[CronJob]):
    model, kind = CronJob, cron_job.KIND

    def columns(self, request: NewCronJob) -> Values:
        given = super().columns(request) | {"job": request.job.stored()}
        return {name: value for name, value in given.items() if (name, value) != ("suspend", None)}

    def check(self, actor: Actor, row: CronJob, before: CronJob | None) -> None:
        super().check(actor, row, before)
        if not before or before.job != row.job:
            _admit(row.project, parse(JobTemplate, row.job), "job.sandbox")
        row.due_at = now = timezone.now()
        if not before or (before.schedule, before.time_zone) != (row.schedule, row.time_zone):
            row.scheduled_since = now
        row.next_schedule_time = None if row.suspend else schedules.schedule_of(row).after(now)

    def saved(self, actor: Actor, row: CronJob, before: CronJob | None, **options: Any) -> None:
        changes.wake()

    def users_of(self, other: Model) -> list[str]:
        return users_among(CronJob.objects.all(), other)

    def remove(self, actor: Actor, row: CronJob) -> None:
        for made in schedules.jobs_of(row):
            writing.delete(actor, made)
        discard(actor, row)
