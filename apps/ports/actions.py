from django.http import HttpRequest
from pydantic import BaseModel, Field

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use
from apps.accounts.models import Role
from apps.common.errors import Invalid
from apps.deployments.models import Deployment
from apps.ports import access, grants
from apps.sandboxes.models import Sandbox


class Opening(BaseModel):
    url: str
    token: str = Field(description="For the header `CubeWeb-Token`. It opens every port of this target.")
    link: str = Field(description="For a browser, which then keeps the token as a cookie.")


def open_port(request: HttpRequest, target: Sandbox | Deployment, port: int) -> Opening:
    (actor := Actor.of(request)).require(target.project, Role.MEMBER)
    if not 0 < port < 65536:
        raise Invalid({"port": "must be from 1 to 65535"})
    audit_use(actor, "open_port", target, port=port)
    grant = grants.grant_for(actor, target)
    url = f"{request.scheme}://{port}-{grant.target}.{access.domain_for(request.get_host())}/"
    token = grants.token_of(grant)
    return Opening(url=url, token=token, link=f"{url}?{access.QUERY_KEY}={token}")
