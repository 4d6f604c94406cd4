import asyncio
import contextlib
from functools import partial
from typing import Any, Literal
from urllib.parse import unquote

import django_filters
from django.db.models import Prefetch
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_view
from pydantic import BaseModel, Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.audit import audit_use
from apps.accounts.models import Role
from apps.accounts.revocation import cut_if_revoked
from apps.common.database import briefly
from apps.common.errors import Conflict
from apps.common.rest import after, body, query
from apps.common.schema import parameters
from apps.jobs import outputs
from apps.jobs.actions import changes, requests, schedules
from apps.jobs.failures import Failures, failures_of
from apps.jobs.models import CronJob, Job
from apps.jobs.serializers import CronJobSerializer, JobSerializer, TaskSerializer
from apps.kinds import writing
from apps.kinds.api import ActorViewSet, Creates, Deletes, LabelledFilter, Replaces, routed
from apps.sandboxes.api.base import Patience
from apps.sandboxes.api.stored import BYTES, streamed
from cubespec.fields import Line
from cubespec.jobs import CronJobChange, JobChange
from cubespec.requests import LabelChange


class Detail(BaseModel):
    variables: bool = Field(default=False, description="Also give the variables of each index.")


class JobReadOptions(Patience, Detail):
    after_version: int | None = Field(default=None, description="Answer once its version is above this.")


class TaskQuery(BaseModel):
    state: Literal["Waiting", "Active", "Succeeded", "Failed", "Stopped"] | None = None
    index: int | None = Field(default=None, ge=0, lt=2**31)


class OutputQuery(BaseModel):
    path: Line = Field(default=".", description="Only this part of each index's outputs.")
    escaped: bool = Field(default=False, description="The path is percent-encoded once more.")


class FailureList(BaseModel):
    results: list[Failures]


class JobFilter(LabelledFilter):
    state = django_filters.ChoiceFilter(choices=Job.State.choices)
    cron_job = django_filters.CharFilter("cron_job__name")


async def _until_changed(job_id: int, seen: int, seconds: float) -> None:
    async with changes.versions.line(job_id) as news:
        if await briefly(Job.objects.filter(pk=job_id, version__lte=seen).exists):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while await news.get() <= seen:
                        pass


def _patched(view: ActorViewSet[Any], change: LabelChange) -> Response:
    def changed(row: Job | CronJob) -> dict[str, object]:
        labels = writing.merged_labels(row.labels, change.labels)
        return change.model_dump(exclude_none=True) | {"labels": labels}

    return view.answer(writing.update(view.actor, view.binding.model, view.get_object().pk, changed))


@routed()
@extend_schema_view(list=extend_schema(parameters=parameters(Detail)))
class JobViewSet(Creates[Job], Replaces[Job], Deletes[Job]):
    queryset = Job.objects.select_related("project", "cron_job")
    serializer_class = JobSerializer
    filterset_class = JobFilter
    notes = {
        "create": "Its tasks are made as there is room for them.",
        "update": "Only its labels, annotations, parallelism, limits, deadline and `suspend` can change.",
        "destroy": "Its tasks get their grace period, and are deleted with their logs and outputs.",
    }

    def get_serializer_context(self) -> dict[str, Any]:
        is_asked = self.request.method == "GET" and query(Detail, self.request).variables
        return {**super().get_serializer_context(), "variables": is_asked}

    @extend_schema(parameters=parameters(JobReadOptions))
    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        """With `after_version`, it waits for the job's next change."""
        options, job = query(JobReadOptions, request), self.get_object()
        if options.after_version is None or job.version > options.after_version:
            return self.answer(job)
        cut_if_revoked(self.actor, job.project)
        wait = partial(_until_changed, job.pk, job.version, options.timeout)
        return after(wait, lambda _: self.answer(self.get_object()))

    @extend_schema(request=JobChange)
    def partial_update(self, request: Request, name: str) -> Response:
        """Suspend or resume it, set its parallelism, or label it."""
        return _patched(self, body(JobChange, request))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def retry(self, request: Request, name: str) -> Response:
        """Run a job's indexes that have not succeeded again."""
        return self.answer(requests.retry_job(self.actor, self.get_object()))

    @extend_schema(parameters=parameters(TaskQuery), responses=TaskSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def tasks(self, request: Request, name: str) -> Response:
        """List a job's indexes that have had an attempt."""
        wanted = query(TaskQuery, request).model_dump(exclude_none=True)
        return self.page_of(self.get_object().tasks.filter(**wanted), TaskSerializer)

    @extend_schema(responses=FailureList)
    @action(["GET"], detail=True, filterset_class=None)
    def failures(self, request: Request, name: str) -> Response:
        """List a job's indexes whose last attempt failed, by cause."""
        return Response(FailureList(results=failures_of(self.get_object())).model_dump())

    @extend_schema(parameters=parameters(OutputQuery), responses={(200, BYTES): OpenApiTypes.BINARY})
    @action(["GET"], detail=True, filterset_class=None)
    def outputs(self, request: Request, name: str) -> HttpResponseBase:
        """Download a job's outputs as records, with a folder for each index."""
        where, job = query(OutputQuery, request), self.get_object()
        path = unquote(where.path, errors="surrogateescape") if where.escaped else where.path
        self.actor.require(job.project, Role.MEMBER)
        if not job.sandbox.get("outputs"):
            raise Conflict(f"Job {job} names no outputs, so its tasks' files are not kept.")
        cut_if_revoked(self.actor, job.project, Role.MEMBER)
        audit_use(self.actor, "download", job, path=where.path)
        return streamed(outputs.stream(job, path), BYTES)


@routed()
class CronJobViewSet(Creates[CronJob], Replaces[CronJob], Deletes[CronJob]):
    queryset = CronJob.objects.select_related("project").prefetch_related(
        Prefetch(
            "jobs", Job.objects.filter(finished_at=None).only("cron_job", "name", "deleted", "finished_at")
        )
    )
    serializer_class = CronJobSerializer
    filterset_class = LabelledFilter
    notes = {
        "create": "It makes a job at each time of its schedule.",
        "update": "The jobs that it has made stay as they are.",
        "destroy": "Its jobs are deleted too.",
    }

    @extend_schema(request=CronJobChange)
    def partial_update(self, request: Request, name: str) -> Response:
        """Suspend or resume it, or label it."""
        return _patched(self, body(CronJobChange, request))

    @extend_schema(request=None, responses={201: JobSerializer})
    @action(["POST"], detail=True)
    def trigger(self, request: Request, name: str) -> Response:
        """Make one of a cron job's jobs now."""
        return Response(JobSerializer(schedules.trigger(self.actor, self.get_object())).data, 201)
