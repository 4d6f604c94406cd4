from typing import Literal

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.common.rest import query
from apps.common.schema import parameters
from apps.usage.reports import UsageQuery, UsageReport, as_csv, report


class UsageOptions(UsageQuery):
    format: Literal["json", "csv"] = Field(default="json")


class UsageView(APIView):
    @extend_schema(
        parameters=parameters(UsageOptions),
        responses={(200, "application/json"): UsageReport, (200, "text/csv"): str},
    )
    def get(self, request: Request) -> HttpResponse:
        """Sum the CPU and memory time that sandboxes requested and used, over whole days of UTC."""
        usage = report(Actor.of(request), asked := query(UsageOptions, request))
        if asked.format == "json":
            return Response(usage.model_dump(mode="json"))
        name = f"usage-{usage.first_day}-to-{usage.last_day}.csv"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return HttpResponse(
            as_csv(asked.groups, usage), content_type="text/csv; charset=utf-8", headers=headers
        )
