"""Ends a request or a socket when its caller logs out, or loses their token or their role."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import Context, ContextVar
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest
from starlette.types import ASGIApp, Receive, Scope, Send

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role, Token
from apps.common import live
from apps.common.answering import answering, as_response
from apps.common.database import in_database
from apps.common.errors import DATABASE_TROUBLE, Forbidden, Refusal

ACCESS_KINDS = frozenset({"grant", "membership", "project", "session", "token", "user"})
RECHECK_SECONDS = 10  # Tokens and sessions also expire, and a notice may be lost.
BRIEF_SECONDS = 1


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


async def _until_false(check: Callable[[], bool]) -> None:
    await asyncio.sleep(BRIEF_SECONDS)  # Most connections end sooner, and so cost nothing.
    async with contextlib.aclosing(live.beats(ACCESS_KINDS, RECHECK_SECONDS)) as beats:
        async for _ in beats:
            with contextlib.suppress(*DATABASE_TROUBLE):
                if not await in_database(check):
                    return


async def until_revoked(actor: Actor, project: Project | None = None, role: Role = Role.VIEWER) -> None:
    await _until_false(lambda: may(actor, project, role))


class _Watch:
    """What one request depends on."""

    def __init__(self) -> None:
        self.timeout = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()
        self._checks: list[Callable[[], bool]] = []
        self._task: asyncio.Task[None] | None = None
        self._has_ended = False

    def add(self, check: Callable[[], bool]) -> None:
        """From any thread."""
        self._checks.append(check)
        self._loop.call_soon_threadsafe(self._start)

    def _start(self) -> None:
        if not (self._task or self._has_ended):
            self._task = asyncio.create_task(self._cut_when_revoked(), context=Context())

    async def _cut_when_revoked(self) -> None:
        await _until_false(lambda: all(check() for check in self._checks))
        self.timeout.reschedule(0)

    def end(self) -> None:
        self._has_ended = True
        if self._task:
            self._task.cancel()


_watch: ContextVar[_Watch] = ContextVar("watch")


def cut_unless(check: Callable[[], bool]) -> None:
    """Have the present request cut off as soon as the check, which may query the database, fails."""
    if watch := _watch.get(None):
        watch.add(check)


def cut_if_revoked(actor: Actor, project: Project | None, role: Role = Role.VIEWER) -> None:
    if actor.user:
        cut_unless(lambda: may(actor, project, role))


class Revocable:
    """Carries out `cut_unless`. An answer that has begun is left unfinished, which aborts the connection."""

    def __init__(self, application: ASGIApp) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = _watch.set(watch := _Watch())
        async with answering(scope, receive, send, lambda it: as_response(it, scope)) as send:
            try:
                async with watch.timeout:
                    await self._application(scope, receive, send)
            except TimeoutError:
                if not watch.timeout.expired():
                    raise
                message = "Your access ended while this request was under way."
                raise Refusal(message, code="not_authenticated", status=401) from None
            finally:
                watch.end()
                _watch.reset(token)
