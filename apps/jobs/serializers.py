from datetime import datetime
from typing import Any

from pydantic import BaseModel
from rest_framework import serializers

from apps.common.schema import shaped_like
from apps.jobs.models import CronJob, Job, Task
from apps.nodes.serializers import TextMapField
from apps.sandboxes.serializers import RequestField
from cubespec.jobs import FailurePolicy, JobTemplate, SuccessPolicy


class JobCondition(BaseModel):
    type: str
    status: str
    reason: str
    message: str
    lastProbeTime: datetime
    lastTransitionTime: datetime


@shaped_like(JobCondition)
class ConditionField(serializers.ReadOnlyField):
    pass


@shaped_like(FailurePolicy)
class FailurePolicyField(serializers.ReadOnlyField):
    pass


@shaped_like(SuccessPolicy)
class SuccessPolicyField(serializers.ReadOnlyField):
    pass


@shaped_like(JobTemplate)
class JobTemplateField(serializers.ReadOnlyField):
    pass


class JobSerializer(serializers.ModelSerializer[Job]):
    project = serializers.CharField(source="project.name")
    cron_job = serializers.CharField(source="cron_job.name", allow_null=True)
    labels = TextMapField()
    annotations = TextMapField()
    sandbox = RequestField()
    pod_failure_policy = FailurePolicyField(allow_null=True)
    success_policy = SuccessPolicyField(allow_null=True)
    conditions = serializers.ListField(child=ConditionField())
    completion_time = serializers.SerializerMethodField(help_text="When it finished, if it succeeded.")
    estimated_end = serializers.DateTimeField(source="expected_end", allow_null=True)
    variable_names = serializers.ListField(child=serializers.CharField())
    variables = serializers.SerializerMethodField(help_text="Only if they are asked for.")

    class Meta:
        model = Job
        exclude = [
            "id",
            "deleted",
            "variable_bytes",
            "next_index",
            "failures_in_a_row",
            "timed_tasks",
            "timed_seconds",
            "template_version",
            "sandboxes",
            "due_at",
            "seen",
            "needs",
        ]

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        return {name: fields[name] for name in ("name", "project", "state", "message")} | fields

    def get_completion_time(self, job: Job) -> datetime | None:
        return job.finished_at if job.state == Job.State.COMPLETE else None

    def get_variables(self, job: Job) -> list[dict[str, str]] | None:
        return job.variables if self.context.get("variables") else None


class TaskSerializer(serializers.ModelSerializer[Task]):
    sandbox = serializers.CharField(source="sandbox_id", allow_null=True, help_text="Its active attempt.")
    last_ended = serializers.CharField(source="last_ended_id", allow_null=True)

    class Meta:
        model = Task
        exclude = ["id", "job"]


class CronJobSerializer(serializers.ModelSerializer[CronJob]):
    project = serializers.CharField(source="project.name")
    labels = TextMapField()
    annotations = TextMapField()
    job = JobTemplateField()
    active = serializers.SerializerMethodField(help_text="The names of its jobs that have not finished.")

    class Meta:
        model = CronJob
        exclude = ["id", "scheduled_since", "due_at"]

    def get_active(self, row: CronJob) -> list[str]:
        return [it.name for it in row.jobs.all() if not (it.deleted or it.finished_at)]
