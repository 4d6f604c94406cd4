"""Passwords, tried only so often."""

import math
from typing import Any

from django.conf import settings
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.translation import gettext as _

from apps.accounts import actions


class ThrottledBackend(ModelBackend):
    """Every login form passes through here. Each shows the error that is raised."""

    def authenticate(
        self,
        request: HttpRequest | None,
        username: str | None = None,
        password: str | None = None,
        **others: Any,
    ) -> User | None:
        if not settings.PASSWORD_LOGIN:
            raise ValidationError(_("This cluster does not take passwords."), "off")
        if request is None or username is None:
            return super().authenticate(request, username, password, **others)
        address = request.META.get("REMOTE_ADDR", "")
        if wait := actions.begin_login(username, address):
            text = _("Too many failed logins. Try again in %(minutes)d min.")
            raise ValidationError(text % {"minutes": math.ceil(wait.total_seconds() / 60)}, "throttled")
        if user := super().authenticate(request, username, password, **others):
            actions.finish_login(user, address)
        return user
