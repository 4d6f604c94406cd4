from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actions import audit
from apps.accounts.actors import Actor
from apps.accounts.api import InProject
from apps.accounts.models import Role
from apps.common.errors import Invalid, Missing
from apps.common.rest import query
from apps.common.schema import parameters
from apps.deployments.models import Deployment
from apps.ports import access
from apps.sandboxes.lookup import find_sandbox
from apps.sandboxes.models import Sandbox

PORT = OpenApiParameter("port", int, "path")


class Opening(BaseModel):
    url: str
    token: str = Field(description="For the header `CubeWeb-Token`. It opens every port of this target.")
    link: str = Field(description="For a browser, which then keeps the token as a cookie.")


def _opening(request: Request, row: Sandbox | Deployment, target_id: str, port: int) -> Response:
    (actor := Actor.of(request)).require(row.project, Role.MEMBER)
    if not 0 < port < 65536:
        raise Invalid({"port": "must be from 1 to 65535"})
    audit(actor, "open_port", row, port=port)
    url = f"{request.scheme}://{port}-{target_id}.{access.domain_for(request.get_host())}/"
    token = access.token_for(target_id)
    return Response(Opening(url=url, token=token, link=f"{url}?{access.QUERY_KEY}={token}").model_dump())


class SandboxPortView(APIView):
    @extend_schema(parameters=[PORT, *parameters(InProject)], responses=Opening)
    def get(self, request: Request, id: str, port: int) -> Response:
        """Where the proxy serves a port of the sandbox, on whichever node that is."""
        sandbox = find_sandbox(Actor.of(request), id, query(InProject, request).project)
        return _opening(request, sandbox, sandbox.pk, port)


class DeploymentPortView(APIView):
    @extend_schema(parameters=[PORT, *parameters(InProject)], responses=Opening)
    def get(self, request: Request, name: str, port: int) -> Response:
        """Where the proxy spreads requests over the ready replicas."""
        deployments = Actor.of(request).project(query(InProject, request).project).deployments
        if "\0" in name or not (deployment := deployments.filter(name=name).first()):
            raise Missing(f"There is no deployment {name[:253]!r}.")
        return _opening(request, deployment, deployment.host_id, port)
