"""How another machine becomes a node, and how that is taken back."""

import shlex
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, Field

from apps.accounts import secrets
from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.common.errors import Conflict, Refusal
from apps.kinds.rows import discard, store
from apps.nodes import actions, health
from apps.nodes.models import ClusterIdentity, JoinToken, Node
from cubespec import tls
from cubespec.fields import Input
from cubespec.messages import Application
from cubespec.placement.base import Name


class NewJoinToken(Input):
    name: Name | None = Field(
        default=None, description="The node's name. Needed to let one join again; by default, its host name."
    )
    lifetime: Annotated[float, Field(strict=True, gt=0, le=86_400, description="In seconds.")] = 900


class Invitation(BaseModel):
    url: str
    token: str = Field(description="Works once. Its second half pins the cluster's certificate.")
    command: str
    expires_at: datetime
    is_local: bool = Field(description="The URL is on loopback, so only this machine can join.")


def cluster_identity() -> tls.Identity:
    """Made on first use. It is in the database, so that every web process has the same."""
    if not (row := ClusterIdentity.objects.first()):
        row, _ = ClusterIdentity.objects.get_or_create(pk=1, defaults=dict(tls.Identity.generate("CubeWeb")))
    return tls.Identity(certificate=row.certificate, key=row.key)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@transaction.atomic
def invite(actor: Actor, request: NewJoinToken) -> Invitation:
    actor.require_operator()
    if not (url := settings.NODE_URL):
        raise Conflict("The cluster has no address for nodes. Set CUBEWEB_NODE_URL.")
    JoinToken.objects.filter(expires_at__lt=timezone.now()).delete()
    secret, expires_at = (
        secrets.generate(tls.JOIN_PREFIX),
        timezone.now() + timedelta(seconds=request.lifetime),
    )
    store(
        actor,
        JoinToken(
            digest=secrets.digest(secret),
            name=request.name or "",
            created_by=actor.name,
            expires_at=expires_at,
        ),
    )
    token = f"{secret}.{tls.fingerprint(cluster_identity().certificate)}"
    command = shlex.join(["cubeweb", "node", "join", url, "--token", token])
    return Invitation(
        url=url,
        token=token,
        command=command,
        expires_at=expires_at,
        is_local=_is_loopback(urlsplit(url).hostname or ""),
    )


@transaction.atomic
def withdraw(actor: Actor, invitation: JoinToken) -> None:
    actor.require_operator()
    discard(actor, invitation)


@transaction.atomic
def join(secret: str, application: Application) -> tuple[Node, str]:
    """Spend a join token on a node's own credentials."""
    usable = JoinToken.objects.select_for_update().filter(expires_at__gt=timezone.now())
    if not (invitation := usable.filter(digest=secrets.digest(secret)).first()):
        raise Refusal(
            "The join token is unknown, expired or used. Make another: cubeweb node token",
            code="authentication_failed",
            status=401,
        )
    name = invitation.name or application.name
    actor = Actor(None, label=f"{invitation.created_by} (join token)"[:300])
    node = actions.lock_node(actions.declare_node(actor, name))
    if not invitation.name and (node.certificate or node.gateway or node.heartbeat_at):
        raise Conflict(
            f"There already is a node {name}. Choose another with --name, "
            f"or replace it with a token from: cubeweb node token --name {name}"
        )
    invitation.delete()
    audit(actor, "join", node, fingerprint=tls.fingerprint(application.certificate))
    reason = health.REJOINED if node.heartbeat_at else "NotRegistered"
    return node, actions.issue_credentials(node, reason, certificate=application.certificate, trusts=[])
