"""Ends a long connection when its caller logs out, or loses their token or their role."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from importlib import import_module

from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role, Token
from apps.common import live
from apps.common.database import in_database
from apps.common.errors import DATABASE_TROUBLE, Forbidden

ACCESS_KINDS = frozenset({"membership", "project", "session", "token", "user"})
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


def _may(actor: Actor, project: Project | None, role: Role) -> bool:
    if (current := renewed(actor)) and project:
        try:
            current.require(project, role)
        except Forbidden:
            return False
    return current is not None


async def until_revoked(actor: Actor, project: Project | None = None, role: Role = Role.VIEWER) -> None:
    await asyncio.sleep(BRIEF_SECONDS)  # Most connections end sooner, and so cost nothing.
    async with contextlib.aclosing(live.beats(ACCESS_KINDS, RECHECK_SECONDS)) as beats:
        async for _ in beats:
            with contextlib.suppress(*DATABASE_TROUBLE):
                if not await in_database(_may, actor, project, role):
                    return


async def while_permitted(
    chunks: AsyncIterator[bytes], actor: Actor, project: Project | None, role: Role
) -> AsyncIterator[bytes]:
    """A streamed answer whose connection is aborted when the caller may no longer have it."""
    answering = asyncio.current_task()
    assert answering
    watch = asyncio.create_task(until_revoked(actor, project, role))
    watch.add_done_callback(lambda done: done.cancelled() or answering.cancel())
    answering.add_done_callback(lambda _: watch.cancel())
    try:
        async for chunk in chunks:
            yield chunk
    finally:
        watch.cancel()
