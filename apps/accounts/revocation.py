"""Ends a request or a socket when its caller logs out, or loses their token or their role."""

import asyncio
from contextvars import ContextVar
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest
from starlette.types import ASGIApp, Receive, Scope, Send

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role, Token
from apps.accounts.watching import Permission, Watch, subject
from apps.common.answering import answering, as_response
from apps.common.errors import Forbidden, Refusal


def actor_of_session(key: str | None) -> Actor | None:
    request = HttpRequest()
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(key)
    user = auth.get_user(request)
    return Actor(user, session_key=key) if user.is_authenticated else None


def renewed(actor: Actor) -> Actor | None:
    """The actor as the database has them now, if their credentials are still good."""
    if actor.token:
        token = Token.valid().filter(pk=actor.token.pk).first()
        return Actor(token.user, token) if token else None
    return actor_of_session(actor.session_key)


def may(actor: Actor, project: Project | None, role: Role) -> bool:
    if (current := renewed(actor)) and project:
        try:
            current.require(project, role)
        except Forbidden:
            return False
    return current is not None


def permission_of(actor: Actor, project: Project | None = None, role: Role = Role.VIEWER) -> Permission:
    assert actor.user
    credential = subject("token", actor.token.pk) if actor.token else subject("session", actor.session_key)
    return Permission(
        (credential, project and project.pk, role),
        lambda: may(actor, project, role),
        frozenset({credential, subject("user", actor.user.pk)}),
        actor.token.expires_at if actor.token else None,
    )


async def until_revoked(actor: Actor, project: Project | None = None, role: Role = Role.VIEWER) -> None:
    revoked = asyncio.Event()
    watch = Watch.join(permission_of(actor, project, role), revoked.set)
    try:
        await revoked.wait()
    finally:
        watch.leave(revoked.set)


class _Request:
    """What one request depends on."""

    __slots__ = ("_loop", "_watches", "timeout")

    def __init__(self) -> None:
        self.timeout = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()
        self._watches: list[Watch] | None = []  # None once it has ended.

    def add(self, permission: Permission) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._join, permission)

    def _join(self, permission: Permission) -> None:
        if self._watches is not None:
            self._watches.append(Watch.join(permission, self._cut))

    def _cut(self) -> None:
        if not self.timeout.expired():
            self.timeout.reschedule(0)

    def end(self) -> None:
        for watch in self._watches or ():
            watch.leave(self._cut)
        self._watches = None


_request: ContextVar[_Request] = ContextVar("request")


def cut_unless(permission: Permission) -> None:
    """Have the present request cut off as soon as the permission no longer holds."""
    if request := _request.get(None):
        request.add(permission)


def cut_if_revoked(actor: Actor, project: Project | None, role: Role = Role.VIEWER) -> None:
    if actor.user:
        cut_unless(permission_of(actor, project, role))


class Revocable:
    """Carries out `cut_unless`. An answer that has begun is left unfinished, which aborts the connection."""

    def __init__(self, application: ASGIApp) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = _request.set(request := _Request())
        async with answering(scope, receive, send, lambda it: as_response(it, scope)) as send:
            try:
                async with request.timeout:
                    await self._application(scope, receive, send)
            except TimeoutError:
                if not request.timeout.expired():
                    raise
                message = "Your access ended while this request was under way."
                raise Refusal(message, code="not_authenticated", status=401) from None
            finally:
                request.end()
                _request.reset(token)
