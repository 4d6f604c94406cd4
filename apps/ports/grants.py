"""Hands out the tokens that open a sandbox or a deployment, checks them, and ends them."""

from collections.abc import Collection, Iterator

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils.crypto import constant_time_compare

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use
from apps.accounts.models import Project, Role
from apps.accounts.revocation import cut_unless, may, permission_of
from apps.accounts.watching import Permission, subject
from apps.common import callers
from apps.common.errors import Conflict
from apps.deployments.models import Deployment
from apps.ports import access
from apps.ports.models import ID_LENGTH, Grant
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import FINISHED, State

MOST_FOR_A_TARGET = 1000
UNKNOWN_HOLDER = Actor(None, label="the holder of a token from before the upgrade")

Target = Sandbox | Deployment


def id_of(target: Target) -> str:
    return target.pk if isinstance(target, Sandbox) else target.host_id


def _token(target_id: str, grant_id: str | None, purpose: str) -> str:
    """It names its grant, unless it is of the first release."""
    if grant_id is None:
        return access.token_for(target_id, purpose)
    return grant_id + access.token_for(f"{target_id} {grant_id}", purpose)[ID_LENGTH:]


def token_of(grant: Grant, purpose: str = access.PORTS) -> str:
    return _token(grant.target, grant.pk, purpose)


def grant_for(actor: Actor, target: Target) -> Grant:
    """The same credential always gets the same one, so a link outlasts a pause."""
    actor.require(target.project, Role.MEMBER)
    grants = Grant.objects.filter(target=id_of(target))
    credential = {"token": actor.token} if actor.token else {"session_id": actor.session_key}
    if known := grants.filter(user=actor.user, **credential).first():
        return known
    if grants.count() >= MOST_FOR_A_TARGET:
        raise Conflict(
            f"{MOST_FOR_A_TARGET} tokens and logins have links to {target.name}. Renew its links.",
            code="too_many",
        )
    place = {"target": id_of(target), "project": target.project, str(target._meta.model_name): target}
    return Grant.objects.create(user=actor.user, **place, **credential)


def _holder(grant: Grant) -> Actor:
    return Actor(grant.user, grant.token, session_key=grant.session_id) if grant.user else UNKNOWN_HOLDER


def _in_force(which: Q) -> Grant | None:
    grant = Grant.objects.select_related("project", "user", "token").filter(which).first()
    return grant if grant and (not grant.user or may(_holder(grant), grant.project, Role.MEMBER)) else None


def _permission(grant: Grant) -> Permission:
    own = subject("grant", pk := grant.pk)
    users = permission_of(_holder(grant)) if grant.user else None
    subjects = frozenset({own, *(users.subjects if users else ())})
    return Permission(own, lambda: bool(_in_force(Q(pk=pk))), subjects, users.expires_at if users else None)


def admit(token: str | None, target_id: str, purpose: str = access.PORTS) -> Actor | None:
    """Who fetched the token, if it still opens the target. The present request then ends when it does."""
    if not token:
        return None
    if constant_time_compare(token, _token(target_id, token[:ID_LENGTH], purpose)):
        which = Q(pk=token[:ID_LENGTH])
    elif access.opens(token, target_id, purpose):
        which = Q(target=target_id, user=None)
    else:
        return None
    if not (grant := _in_force(which)):
        return None
    callers.charge("ports" if purpose == access.PORTS else "project", grant.project_id)
    cut_unless(_permission(grant))
    return _holder(grant)


def target_of(token: str) -> str:
    """What a token says that it is for. Only `admit` checks it."""
    return Grant.objects.filter(pk=token[:ID_LENGTH]).values_list("target", flat=True).first() or ""


def tokens_of_sandboxes(purpose: str) -> Iterator[tuple[str, str]]:
    """Each token that has been handed out for a sandbox that has not ended, after that sandbox's id."""
    grants = Grant.objects.exclude(sandbox=None).exclude(sandbox__state__in=(*FINISHED, State.DELETED))
    for grant_id, target_id, user in grants.values_list("pk", "target", "user"):
        yield target_id, _token(target_id, grant_id if user else None, purpose)


@transaction.atomic
def renew_links(actor: Actor, target: Target) -> None:
    """End all that anyone has fetched for it. They get new ones by asking again."""
    actor.require(target.project, Role.MEMBER)
    Grant.objects.filter(target=id_of(target)).delete()
    audit_use(actor, "renew_links", target)


def end_grants(user: User, projects: Collection[Project], **_: object) -> None:
    """Those of the first release end too, since the user may hold any of them."""
    Grant.objects.filter(Q(user=user) | Q(user=None), project__in=projects).delete()
