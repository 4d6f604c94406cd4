from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.accounts.api import InProject
from apps.common.errors import Missing
from apps.common.rest import query
from apps.common.schema import parameters
from apps.ports.actions import Opening, open_port
from apps.sandboxes.lookup import find_sandbox

PORT = OpenApiParameter("port", int, "path")


class SandboxPortView(APIView):
    @extend_schema(parameters=[PORT, *parameters(InProject)], responses=Opening)
    def get(self, request: Request, id: str, port: int) -> Response:
        """Where the proxy serves a port of the sandbox, on whichever node that is."""
        sandbox = find_sandbox(Actor.of(request), id, query(InProject, request).project)
        return Response(open_port(request, sandbox, port).model_dump())


class DeploymentPortView(APIView):
    @extend_schema(parameters=[PORT, *parameters(InProject)], responses=Opening)
    def get(self, request: Request, name: str, port: int) -> Response:
        """Where the proxy spreads requests over the ready replicas."""
        deployments = Actor.of(request).project(query(InProject, request).project).deployments
        if "\0" in name or not (deployment := deployments.filter(name=name).first()):
            raise Missing(f"There is no deployment {name[:253]!r}.")
        return Response(open_port(request, deployment, port).model_dump())
