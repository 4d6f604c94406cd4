"""Links that log a user in once. Whoever has the control plane's secret key can make one."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.core import signing
from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use

LIFETIME = timedelta(minutes=10)
SALT = "cubeweb login link"
SHELL = Actor(None, label="the control plane's shell")


def _state_of(user: User) -> list[object]:
    """Any login changes this, and so ends the link."""
    return [user.pk, user.last_login and user.last_login.timestamp()]


def make(user: User) -> str:
    audit_use(SHELL, "login_link", user)
    return signing.dumps(_state_of(user), salt=SALT)


@transaction.atomic
def spend(code: str) -> User | None:
    try:
        state = signing.loads(code, salt=SALT, max_age=LIFETIME)
    except signing.BadSignature:
        return None
    user = User.objects.select_for_update(no_key=True).filter(pk=state[0], is_active=True).first()
    if not user or _state_of(user) != state:
        return None
    User.objects.filter(pk=user.pk).update(last_login=timezone.now())
    return user
