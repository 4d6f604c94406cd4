from datetime import timedelta
from ipaddress import ip_network
from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import IntegrityError, models, transaction
from django.db.models import ProtectedError
from django.utils import timezone

from apps.accounts import secrets
from apps.accounts.actors import Actor
from apps.accounts.models import AuditEntry, LoginAttempt, Membership, Project, Role, Scope, Token
from apps.common import live
from apps.common.errors import Conflict, Forbidden, Invalid
from cubespec.environment import own_spelling

LAST_USE_PRECISION = timedelta(minutes=1)
AUDIT_RETENTION = timedelta(days=365)
MOST_OF_A_KIND = 10_000
LOGIN_WINDOW = timedelta(minutes=15)
TRIES_FOR_A_USER = 5  # From one address, so that a stranger cannot lock anyone out.
TRIES_FROM_AN_ADDRESS = 50


def audit(actor: Actor, verb: str, target: models.Model, /, **details: Any) -> None:
    """Record a change, and tell the pages that show its kind."""
    audit_use(actor, verb, target, **details)
    live.touch(str(target._meta.model_name))


def audit_use(actor: Actor, verb: str, target: models.Model, /, **details: Any) -> None:
    project = target if isinstance(target, Project) else getattr(target, "project", None)
    action = f"{target._meta.model_name}.{verb}"
    AuditEntry.objects.create(
        actor=actor.name, project=project, action=action, target=str(target)[:400], details=details
    )
    live.touch("auditentry")


def store(actor: Actor, row: models.Model, /, **details: Any) -> None:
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
    if verb == "create":
        check_count(row)
    try:
        with transaction.atomic():
            row.save()
    except IntegrityError:
        raise Conflict(f"{row} was made or changed by someone else just now. Try again.") from None
    audit(actor, verb, row, **details)


def check_count(new: models.Model) -> None:
    rows, where = type(new)._default_manager.all(), "The cluster"
    if project := getattr(new, "project", None):
        rows, where = rows.filter(project=project), f"Project {project}"
    if rows.order_by()[MOST_OF_A_KIND - 1 :].exists():
        raise Conflict(
            f"{where} has {MOST_OF_A_KIND} {new._meta.verbose_name_plural}, which is the limit.",
            code="too_many",
        )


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
    store(actor, membership, role=membership.role)


def add_member(actor: Actor, project: Project, username: str, role: Role) -> Membership:
    actor.require(project, Role.ADMIN)
    if not (user := User.objects.filter(username=username).first()):
        raise Invalid({"user": f"there is no user {username!r}; an operator can add one"})
    save_membership(actor, membership := Membership(project=project, user=user, role=role))
    return membership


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
    store(actor, token, scope=token.scope, user=token.user.username)
    return secret


@transaction.atomic
def revoke_token(actor: Actor, token: Token) -> None:
    if token.user != actor.user or actor.token not in (None, token):
        actor.require(token.project, Role.ADMIN)
    if token.scope == Scope.OPERATOR:
        actor.require_operator()
    discard(actor, token)


def use_token(secret: str) -> Token | None:
    """The valid token with this secret, in either of its spellings."""
    now = timezone.now()
    token = Token.valid().filter(digest=secrets.digest(own_spelling(secret))).first()
    if token and (token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION):
        Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


@transaction.atomic
def create_operator(actor: Actor, username: str, password: str) -> User:
    actor.require_operator()
    user = User.objects.create_superuser(username, password=password)
    audit(actor, "create", user)
    return user


@transaction.atomic
def save_user(actor: Actor, user: User, password: str | None = None) -> None:
    """Operators, and only they, may use Django admin."""
    actor.require_operator()
    if not (user.is_superuser and user.is_active):
        _keep_an_operator(user)
    user.is_staff = user.is_superuser
    if password is not None:
        _set_password(user, password)
    elif not user.password:
        user.set_unusable_password()
    store(actor, user, operator=user.is_superuser, active=user.is_active, new_password=password is not None)


@transaction.atomic
def change_own_password(actor: Actor, password: str) -> None:
    assert actor.user
    _set_password(actor.user, password)
    actor.user.save(update_fields=["password"])
    audit(actor, "change_password", actor.user)


@transaction.atomic
def delete_user(actor: Actor, user: User) -> None:
    actor.require_operator()
    _keep_an_operator(user)
    discard(actor, user)


def _set_password(user: User, password: str) -> None:
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise Invalid({"password": " ".join(error.messages)}) from None
    user.set_password(password)


def _keep_an_operator(leaving: User) -> None:
    operators = User.objects.select_for_update().filter(is_superuser=True, is_active=True).order_by("pk")
    if list(operators) == [leaving]:
        raise Conflict(f"{leaving} is the only operator. Make another first.")


def _origin(address: str) -> str:
    """Whoever has an IPv6 address has its whole /64."""
    return str(ip_network((address, 64), strict=False)) if ":" in address and "." not in address else address


def begin_login(username: str, address: str) -> timedelta | None:
    """Count an attempt, or say how long it must wait."""
    attempt = LoginAttempt.objects.create(username=username[:150], address=_origin(address))
    earlier = LoginAttempt.objects.filter(address=attempt.address, at__gt=attempt.at - LOGIN_WINDOW)
    earlier = earlier.exclude(pk=attempt.pk)
    limits = (earlier.filter(username=attempt.username), TRIES_FOR_A_USER), (earlier, TRIES_FROM_AN_ADDRESS)
    if blocking := [it.at for rows, most in limits for it in rows[most - 1 : most]]:
        attempt.delete()
        return max(blocking) + LOGIN_WINDOW - attempt.at
    return None


def finish_login(user: User, address: str) -> None:
    LoginAttempt.objects.filter(username=user.username, address=_origin(address)).delete()
    audit_use(Actor(user), "login", user, address=address)


@transaction.atomic
def forgive_login(actor: Actor, attempt: LoginAttempt) -> None:
    actor.require_operator()
    discard(actor, attempt)


def prune_accounts() -> None:
    now = timezone.now()
    AuditEntry.objects.filter(at__lt=now - AUDIT_RETENTION).delete()
    LoginAttempt.objects.filter(at__lt=now - LOGIN_WINDOW).delete()
    LogEntry.objects.filter(action_time__lt=now - AUDIT_RETENTION).delete()
    Session.objects.filter(expire_date__lt=now).delete()
