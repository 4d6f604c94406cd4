from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.common.errors import Missing
from apps.common.rest import query
from apps.common.schema import parameters
from apps.deployments.models import Deployment
from apps.kinds.api import InProject
from apps.ports.actions import Opening, open_port
from apps.ports.grants import renew_links
from apps.sandboxes.lookup import find_sandbox

PORT = OpenApiParameter("port", int, "path")


def _deployment(request: Request, name: str) -> Deployment:
    deployments = Actor.of(request).project(query(InProject, request).project).deployments
    if "\0" in name or not (deployment := deployments.filter(name=name).first()):
        raise Missing(f"There is no deployment {name[:253]!r}.")
    return deployment


class SandboxPortView(APIView):
    @extend_schema(parameters=[PORT, *parameters(InProject)], responses=Opening)
    def get(self, request: Request, id: str, port: int) -> Response:
        """Get the URL and the token of a sandbox's port. They hold on whichever node it runs."""
        sandbox = find_sandbox(Actor.of(request), id, query(InProject, request).project)
        return Response(open_port(request, sandbox, port).model_dump())


class DeploymentPortView(APIView):
    @extend_schema(parameters=[PORT, *parameters(InProject)], responses=Opening)
    def get(self, request: Request, name: str, port: int) -> Response:
        """Get the URL and the token of a deployment's port.

        Its requests are spread over the ready replicas.
        """
        return Response(open_port(request, _deployment(request, name), port).model_dump())


class SandboxLinksView(APIView):
    @extend_schema(request=None, parameters=parameters(InProject), responses={204: None})
    def post(self, request: Request, id: str) -> Response:
        """End every SDK token, signed URL and port link that anyone has fetched for a sandbox."""
        renew_links(actor := Actor.of(request), find_sandbox(actor, id, query(InProject, request).project))
        return Response(status=204)


class DeploymentLinksView(APIView):
    @extend_schema(request=None, parameters=parameters(InProject), responses={204: None})
    def post(self, request: Request, name: str) -> Response:
        """End every port link that anyone has fetched for a deployment."""
        renew_links(Actor.of(request), _deployment(request, name))
        return Response(status=204)
