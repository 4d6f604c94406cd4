"""Turns what an OpenID Connect provider says of somebody into a user and their roles."""

import itertools
import logging
import re
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.utils.translation import gettext as _

from apps.accounts import usernames
from apps.accounts.actors import Actor
from apps.accounts.models import Identity, Membership, Project
from apps.common.errors import Conflict, Forbidden, Invalid
from apps.kinds import writing
from apps.kinds.rows import discard, store
from cubespec.sign_on import EVERYONE, OPERATOR, ROLES, SignOn

PROVIDER = Actor(None, label="single sign-on")

log = logging.getLogger(__name__)

Claims = Mapping[str, Any]


def groups_in(claims: Claims, name: str) -> list[str] | None:
    """The claim's name may be a path, such as `realm_access.roles`. None says that the claim is absent."""
    value: Any = claims.get(name)
    if value is None:
        value = claims
        for step in name.split("."):
            value = value.get(step) if isinstance(value, Mapping) else None
    if isinstance(value, list | dict):
        return [it for it in value if isinstance(it, str)]
    return [value] if isinstance(value, str) else None


def _roles(provider: SignOn, claims: Claims) -> tuple[dict[Project, str], bool]:
    """The highest role in each project, and whether they are an operator."""
    groups = [EVERYONE, *(groups_in(claims, provider.groups_claim) or ())]
    given = [it for group in groups for it in provider.groups.get(group, ())]
    best = dict(sorted((it for it in given if it[1] in ROLES), key=lambda it: ROLES.index(it[1])))
    projects = {it.name: it for it in Project.objects.filter(name__in=best)}
    for name in best.keys() - projects.keys():
        log.warning("CUBEWEB_OIDC_GROUPS names the project %s, which does not exist", name)
    return {it: best[name] for name, it in projects.items()}, ("", OPERATOR) in given


def _free_name(claims: Claims) -> str:
    """Only a label. Somebody who has it already is another person."""
    offered = claims.get("preferred_username") or _verified_address(claims).partition("@")[0] or claims["sub"]
    stem, taken = re.sub(r"[^\w.@+-]+", "-", usernames.folded(str(offered)))[:140], usernames.taken()
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(it for it in names if it not in taken and it.strip("."))


def _verified_address(claims: Claims) -> str:
    address = str(claims.get("email")) if claims.get("email_verified") is True else ""
    try:
        validate_email(address)
    except ValidationError:
        return ""
    return address if len(address) <= 254 else ""


def _follow_groups(identity: Identity, roles: Mapping[Project, str], is_operator: bool) -> None:
    """Roles that somebody gave by hand stay as they are."""
    user, held = identity.user, {it.project: it for it in Membership.objects.filter(user=identity.user)}
    for project, role in roles.items():
        if project not in held:
            writing.create(
                PROVIDER, Membership, {"project": project, "user": user, "role": role, "from_groups": True}
            )
        elif held[project].from_groups and held[project].role != role:
            writing.update(PROVIDER, Membership, held[project].pk, {"role": role})
    for project, membership in held.items():
        if membership.from_groups and project not in roles:
            writing.delete(PROVIDER, membership)
    if is_operator != user.is_superuser and (is_operator or identity.is_operator_by_group):
        writing.update(PROVIDER, User, user.pk, {"is_superuser": is_operator})
        Identity.objects.filter(pk=identity.pk).update(is_operator_by_group=is_operator)


def admit(provider: SignOn, claims: Claims) -> User:
    """The user whom these checked claims are about.

    What they have lost is taken away also if they are refused.
    """
    roles, is_operator = _roles(provider, claims)
    nothing = Forbidden(_("None of your groups has a role in this cluster. Ask one of its operators."))
    who = {"issuer": provider.issuer.rstrip("/"), "subject": claims["sub"]}
    with transaction.atomic():
        if not (identity := Identity.objects.filter(**who).first()):
            if not (roles or is_operator):
                raise nothing
            user = writing.create(PROVIDER, User, {"username": _free_name(claims)})
            store(PROVIDER, identity := Identity(user=user, **who))
        identity.user = writing.lock(identity.user)
        if (address := _verified_address(claims)) not in ("", identity.user.email):
            writing.update(PROVIDER, User, identity.user_id, {"email": address})
        _follow_groups(identity, roles, is_operator)
    if not (user := User.objects.get(pk=identity.user_id)).is_active:
        raise Forbidden(_("An operator has locked your account."))
    if not Actor(user).projects().exists() and not user.is_superuser:
        raise nothing
    return user


@transaction.atomic
def link(actor: Actor, user: User, subject: str | None) -> None:
    """Say who a user is at the provider, so that signing on there opens this account."""
    actor.require_operator()
    known = Identity.objects.filter(user=user).first()
    issuer = settings.SIGN_ON.issuer.rstrip("/") if settings.SIGN_ON else ""
    if known and known.subject == subject and issuer in ("", known.issuer):
        return
    if known:
        discard(actor, known)
    if not subject:
        Membership.objects.filter(user=user).update(from_groups=False)
    elif not issuer:
        raise Invalid({"subject": "the cluster has no sign-on provider"})
    else:
        try:
            store(actor, Identity(user=user, issuer=issuer, subject=subject))
        except Conflict:
            raise Invalid({"subject": "another user has it"}) from None
