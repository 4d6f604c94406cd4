from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.db.models import ProtectedError
from django.utils import timezone

from apps.accounts import secrets
from apps.accounts.actors import Actor
from apps.accounts.models import AuditEntry, Membership, Project, Role, Scope, Token
from apps.common.errors import Conflict, Forbidden, Invalid

LAST_USE_PRECISION = timedelta(minutes=1)
AUDIT_RETENTION = timedelta(days=365)


def audit(actor: Actor, verb: str, target: models.Model, /, **details: Any) -> None:
    project = target if isinstance(target, Project) else getattr(target, "project", None)
    action = f"{target._meta.model_name}.{verb}"
    AuditEntry.objects.create(
        actor=actor.name, project=project, action=action, target=str(target)[:400], details=details
    )


def store(actor: Actor, row: models.Model) -> None:
    """Validate, save and audit a row. The calling action has checked the permission."""
    verb = "create" if row._state.adding else "change"
    try:
        row.full_clean(validate_unique=False, validate_constraints=False)
    except ValidationError as error:
        raise Invalid({name: " ".join(texts) for name, texts in error.message_dict.items()}) from None
    try:
        row.validate_unique()
        row.validate_constraints()
    except ValidationError as error:
        raise Conflict(" ".join(error.messages)) from None
    row.save()
    audit(actor, verb, row)


def discard(actor: Actor, row: models.Model) -> None:
    """Audit and delete a row, unless something still uses it. The calling action is a transaction."""
    audit(actor, "delete", row)
    try:
        row.delete()
    except ProtectedError as error:
        users = sorted(str(user) for user in error.protected_objects)
        more = f" and {len(users) - 10} more" if len(users) > 10 else ""
        raise Conflict(f"{row} is in use by {', '.join(users[:10])}{more}.", code="in_use") from None


@transaction.atomic
def save_project(actor: Actor, project: Project) -> None:
    actor.require_operator()
    store(actor, project)


@transaction.atomic
def delete_project(actor: Actor, project: Project) -> None:
    actor.require_operator()
    discard(actor, project)


@transaction.atomic
def save_membership(actor: Actor, membership: Membership) -> None:
    actor.require(membership.project, Role.ADMIN)
    store(actor, membership)


@transaction.atomic
def delete_membership(actor: Actor, membership: Membership) -> None:
    actor.require(membership.project, Role.ADMIN)
    discard(actor, membership)


@transaction.atomic
def issue_token(actor: Actor, token: Token) -> str:
    """Store a new token and return its secret, which cannot be had again."""
    if token.scope == Scope.OPERATOR or token.user != actor.user:
        actor.require_operator()
    actor.require(token.project, Role.VIEWER if token.scope == Scope.READ else Role.MEMBER)
    if actor.token and not actor.is_operator:
        raise Forbidden("Only an operator's token may make tokens. Log in to make one.")
    if token.scope == Scope.OPERATOR and not token.user.is_superuser:
        raise Invalid({"scope": f"{token.user} is not an operator"})
    secret = secrets.generate("cw")
    token.digest, token.prefix = secrets.digest(secret), secret[:9]
    store(actor, token)
    return secret


@transaction.atomic
def revoke_token(actor: Actor, token: Token) -> None:
    if token.user != actor.user or actor.token not in (None, token):
        actor.require(token.project, Role.ADMIN)
    if token.scope == Scope.OPERATOR:
        actor.require_operator()
    discard(actor, token)


def use_token(secret: str) -> Token | None:
    """The valid token with this secret."""
    now = timezone.now()
    valid = Token.objects.filter(user__is_active=True).exclude(expires_at__lte=now)
    token = valid.select_related("user", "project").filter(digest=secrets.digest(secret)).first()
    if token and (token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION):
        Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


@transaction.atomic
def create_operator(actor: Actor, username: str, password: str) -> User:
    actor.require_operator()
    user = User.objects.create_superuser(username, password=password)
    audit(actor, "create", user)
    return user


def prune_audit_log() -> None:
    AuditEntry.objects.filter(at__lt=timezone.now() - AUDIT_RETENTION).delete()
