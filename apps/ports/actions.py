from django.http import HttpRequest
from pydantic import BaseModel, Field

from apps.accounts.actions import audit_use
from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.errors import Invalid
from apps.deployments.models import Deployment
from apps.ports import access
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
    target_id = target.pk if isinstance(target, Sandbox) else target.host_id
    url = f"{request.scheme}://{port}-{target_id}.{access.domain_for(request.get_host())}/"
    token = access.token_for(target_id)
    return Opening(url=url, token=token, link=f"{url}?{access.QUERY_KEY}={token}")
