from datetime import timedelta
from ipaddress import ip_network

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from apps.accounts import secrets
from apps.accounts.actors import Actor
from apps.accounts.audit import audit as audit
from apps.accounts.audit import audit_use as audit_use
from apps.accounts.models import AuditEntry, LoginAttempt, Membership, Project, Role, Scope, Token
from apps.accounts.requests import NewToken
from apps.common import callers
from apps.common.errors import Forbidden, Invalid, parse
from apps.kinds import writing
from apps.kinds.binding import binding_of
from apps.kinds.rows import check_count as check_count
from apps.kinds.rows import discard as discard
from apps.kinds.rows import store as store
from cubespec.environment import own_spelling

LAST_USE_PRECISION = timedelta(minutes=1)
AUDIT_RETENTION = timedelta(days=365)
LOGIN_WINDOW = timedelta(minutes=15)
TRIES_FOR_A_USER = 5  # From one address, so that a stranger cannot lock anyone out.
TRIES_FROM_AN_ADDRESS = 50


save_project = save_membership = writing.save
delete_project = delete_membership = delete_user = revoke_token = writing.delete


def add_member(actor: Actor, project: Project, username: str, role: Role) -> Membership:
    actor.require(project, Role.ADMIN)
    if not (user := User.objects.filter(username=username).first()):
        raise Invalid({"user": f"there is no user {username!r}; an operator can add one"})
    return writing.create(actor, Membership, {"project": project, "user": user, "role": role})


def issue_token(actor: Actor, token: Token) -> str:
    """Store a new token and return its secret, which cannot be had again."""
    secret = secrets.generate("cw")
    accept_token(actor, token, secrets.digest(secret), secret[:9])
    return secret


@transaction.atomic
def accept_token(actor: Actor, token: Token, digest: str, prefix: str) -> None:
    """Store a new token whose secret only its holder knows."""
    if token.scope == Scope.OPERATOR or token.user != actor.user:
        actor.require_operator()
    actor.require(token.project, Role.VIEWER if token.scope == Scope.READ else Role.MEMBER)
    if actor.token and not actor.is_operator:
        raise Forbidden("Only an operator's token may make tokens. Log in to make one.")
    if token.scope == Scope.OPERATOR and not token.user.is_superuser:
        raise Invalid({"scope": f"{token.user} is not an operator"})
    parse(NewToken, {name: getattr(token, name) for name in ("name", "scope", "expires_at")})
    token.digest, token.prefix = digest, prefix
    store(actor, token, scope=token.scope, user=token.user.username)


def use_token(secret: str) -> Token | None:
    """The valid token with this secret, in either of its spellings. The request is charged to its project."""
    now = timezone.now()
    token = Token.valid().filter(digest=secrets.digest(own_spelling(secret))).first()
    if token:
        callers.charge("project", token.project_id)
    if token and (token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION):
        Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


@transaction.atomic
def create_operator(actor: Actor, username: str, password: str) -> User:
    actor.require_operator()
    user = User.objects.create_superuser(username, password=password)
    audit(actor, "create", user)
    return user


def save_user(actor: Actor, user: User, password: str | None = None) -> None:
    actor.require_operator()
    if password is not None:
        _set_password(user, password)
    if user._state.adding:
        writing.save(actor, user)
    else:
        names = [*binding_of(User).settings(user), *(["password"] if password is not None else [])]
        writing.update(actor, User, user.pk, {name: getattr(user, name) for name in names})


@transaction.atomic
def change_own_password(actor: Actor, password: str) -> None:
    assert actor.user
    _set_password(actor.user, password)
    actor.user.save(update_fields=["password"])
    audit(actor, "change_password", actor.user)


def _set_password(user: User, password: str) -> None:
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise Invalid({"password": " ".join(error.messages)}) from None
    user.set_password(password)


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
    """The password was right, so the attempts before it no longer count."""
    forget_failures(user.username, address)


def forget_failures(username: str, address: str) -> None:
    LoginAttempt.objects.filter(username=username, address=_origin(address)).delete()


def audit_login(request: HttpRequest, user: User, **_: object) -> None:
    audit_use(Actor(user), "login", user, address=request.META.get("REMOTE_ADDR", ""))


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
