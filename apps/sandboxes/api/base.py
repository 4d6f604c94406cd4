from drf_spectacular.utils import OpenApiParameter
from rest_framework import viewsets

from apps.accounts.actors import Actor
from apps.accounts.api import InProject
from apps.common.rest import query
from apps.sandboxes.lookup import find_sandbox
from apps.sandboxes.models import Sandbox

REFERENCE = OpenApiParameter("id", str, "path", description="The sandbox's id, or its name.")


class SandboxRoutes(viewsets.GenericViewSet[Sandbox]):
    """Routes under /sandboxes/{id}/."""

    lookup_field = "id"
    lookup_value_regex = r"[^/\x00]+"

    @property
    def actor(self) -> Actor:
        return Actor.of(self.request)

    def sandbox(self, *, deleted_too: bool = False) -> Sandbox:
        project = query(InProject, self.request).project
        return find_sandbox(self.actor, self.kwargs["id"], project, deleted_too=deleted_too)
