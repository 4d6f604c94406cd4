from collections.abc import Callable
from typing import Any, cast

from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel
from rest_framework import viewsets

from apps.accounts.actors import Actor
from apps.accounts.api import InProject
from apps.common.rest import query
from apps.common.schema import T, parameters
from apps.sandboxes.lookup import find_sandbox
from apps.sandboxes.models import Sandbox

REFERENCE = OpenApiParameter("id", str, "path", description="The sandbox's id, or its name.")


def documented(*queries: type[BaseModel], **details: Any) -> Callable[[T], T]:
    """The schema of a route under /sandboxes/{id}/."""
    decorator: Any = extend_schema(parameters=[REFERENCE, *parameters(InProject, *queries)], **details)
    return cast(Callable[[T], T], decorator)


class SandboxRoutes(viewsets.GenericViewSet[Any]):
    """Routes under /sandboxes/{id}/."""

    lookup_field = "id"
    lookup_value_regex = r"[^/\x00]+"

    @property
    def actor(self) -> Actor:
        return Actor.of(self.request)

    def sandbox(self, *, deleted_too: bool = False) -> Sandbox:
        project = query(InProject, self.request).project
        return find_sandbox(self.actor, self.kwargs["id"], project, deleted_too=deleted_too)
