from collections.abc import Mapping
from typing import Any

from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import Missing
from apps.common.rest import body
from apps.kinds.api import Creates, Deletes, ProjectFilter, Replaces, etag, expected_version, routed
from apps.kinds.versions import version_of
from apps.kinds.writing import unchanged_since
from apps.sandboxes.actions import quotas
from apps.sandboxes.models import Quota
from cubespec.quotas import BOUNDS, NewQuota
from cubespec.resources import format_amount


class QuotaStanding(NewQuota):
    used: dict[str, str] = Field(description="For each bound, what the project has now.")


def _worded(used: Mapping[str, int]) -> dict[str, str]:
    return {it: format_amount(unit, used[it]) for it, unit in BOUNDS.items()}


class QuotaView(APIView):
    def _project(self, name: str) -> Project:
        if "\0" in name or not (project := Actor.of(self.request).projects().filter(name=name).first()):
            raise Missing(f"There is no project {name[:253]!r}.")
        return project

    @extend_schema(responses=QuotaStanding)
    def get(self, request: Request, name: str) -> Response:
        """Get a project's quota, and how much of it is used."""
        project = self._project(name)
        used = quotas.usage_of([project.pk])[project.pk]
        quota = quotas.quota_of(project)
        standing = {"used": _worded(used)}
        headers = {"ETag": etag(version_of(quota))}
        return Response(quotas.as_request(quota).model_dump(mode="json") | standing, headers=headers)

    @extend_schema(request=NewQuota, responses=QuotaStanding)
    def put(self, request: Request, name: str) -> Response:
        """Replace a project's quota. What the project has beyond a lowered bound stays."""
        actor, project = Actor.of(request), self._project(name)
        with unchanged_since(actor, quotas.quota_of(project), expected_version(request)):
            quotas.set_quota(actor, project, body(NewQuota, request))
        return self.get(request, name)


class ResourceQuotaSerializer(serializers.ModelSerializer[Quota]):
    project = serializers.CharField(source="project.name")
    cpu, memory, cpu_limits, memory_limits, disk = (serializers.CharField(allow_null=True) for _ in range(5))
    priority_classes = serializers.ListField(child=serializers.CharField(), allow_null=True)
    used = serializers.DictField(child=serializers.CharField(), help_text="What the project has now.")

    class Meta:
        model = Quota
        exclude = ["id"]

    def to_representation(self, quota: Quota) -> dict[str, object]:
        return super().to_representation(quota) | quotas.as_request(quota).model_dump(mode="json")


@routed()
class ResourceQuotaViewSet(Creates[Quota], Replaces[Quota], Deletes[Quota]):
    nouns = "resource quota", "resource quotas"
    notes = {"create": "A project has one, which `projects/{name}/quota/` shows too."}
    queryset = Quota.objects.select_related("project")
    serializer_class = ResourceQuotaSerializer
    filterset_class = ProjectFilter

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        rows = (args[0] if kwargs.get("many") else args[:1]) if args else []
        usage = quotas.usage_of(it.project_id for it in rows)
        for row in rows:
            row.used = _worded(usage[row.project_id])
        return super().get_serializer(*args, **kwargs)
