from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import Missing
from apps.common.rest import body
from apps.sandboxes.actions import quotas
from apps.sandboxes.models import Quota
from cubespec.quotas import BOUNDS, NewQuota
from cubespec.resources import format_amount


class QuotaStanding(NewQuota):
    used: dict[str, str] = Field(description="For each bound, what the project has now.")


class QuotaView(APIView):
    def _project(self, name: str) -> Project:
        if "\0" in name or not (project := Actor.of(self.request).projects().filter(name=name).first()):
            raise Missing(f"There is no project {name[:253]!r}.")
        return project

    @extend_schema(responses=QuotaStanding)
    def get(self, request: Request, name: str) -> Response:
        project = self._project(name)
        used = quotas.usage_of([project.pk])[project.pk]
        bounds = quotas.as_wish(Quota.objects.filter(project=project).first()).model_dump(mode="json")
        return Response(bounds | {"used": {it: format_amount(unit, used[it]) for it, unit in BOUNDS.items()}})

    @extend_schema(request=NewQuota, responses=QuotaStanding)
    def put(self, request: Request, name: str) -> Response:
        """Replace it. What the project has beyond a lowered bound stays."""
        quotas.set_quota(Actor.of(request), self._project(name), body(NewQuota, request))
        return self.get(request, name)
