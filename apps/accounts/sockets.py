"""Who is at the other end of a websocket."""

import asyncio
import contextlib
from typing import Any

from channels.consumer import get_handler_name
from channels.exceptions import StopConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.http import parse_cookie
from django.http.request import split_domain_port, validate_host

from apps.accounts import actions, secrets
from apps.accounts.actors import Actor
from apps.accounts.revocation import actor_of_session, permission_of
from apps.accounts.watching import Permission, Watch
from apps.common import callers
from apps.common.answering import as_response
from apps.common.database import in_database
from apps.common.errors import Refusal

REVOKED, SILENT = 4401, 4408  # Close codes.
FIRST_MESSAGE_SECONDS = 30


def headers_of(scope: Any) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def _identify(scope: Any) -> Actor | None:
    headers = headers_of(scope)
    if (secret := secrets.from_header(headers.get("authorization", ""))) is not None:
        token = actions.use_token(secret)
        return Actor(token.user, token) if token else None
    # A cookie counts only from our own pages. Channels' validator would ignore the port.
    host = headers.get("host", "")
    if not validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS):
        return None
    if headers.get("origin") not in (f"http://{host}", f"https://{host}"):
        return None
    actor = actor_of_session(parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME))
    if actor and actor.user:
        callers.charge("user", actor.user.pk)
    return actor


async def identify(scope: Any) -> Actor | None:
    """The caller, if their credentials are good at this moment."""
    return await in_database(_identify, scope)


class CallersSocket(AsyncWebsocketConsumer):  # type: ignore[misc]
    """Opens only for a caller with credentials, and closes when those end or if the caller says nothing."""

    channel_layer_alias = "none"
    actor: Actor
    _watch: Watch | None = None
    _silence: asyncio.TimerHandle | None = None
    _closing: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._heard()
            self.guard(None)

    async def dispatch(self, message: Any) -> None:
        """Channels would first wait for the one thread that all sockets share, to close its connection."""
        await getattr(self, get_handler_name(message))(message)

    async def connect(self) -> None:
        try:
            actor = await identify(self.scope)
        except Refusal as refusal:
            await as_response(refusal, self.scope)(self.scope, _nothing, self.base_send)
            raise StopConsumer from None
        if not actor:
            await self.close()
            return
        self.actor = actor
        await self.accept()
        self.guard(permission_of(actor))
        self._silence = asyncio.get_running_loop().call_later(FIRST_MESSAGE_SECONDS, self._cut, SILENT)

    async def websocket_receive(self, message: Any) -> None:
        self._heard()
        await super().websocket_receive(message)

    async def websocket_disconnect(self, message: Any) -> None:
        await self.disconnect(message["code"])
        raise StopConsumer

    def _heard(self) -> None:
        if self._silence:
            self._silence.cancel()

    def guard(self, permission: Permission | None) -> None:
        """Close when this permission ends, in place of the last."""
        if self._watch:
            self._watch.leave(self._cut)
        self._watch = Watch.join(permission, self._cut) if permission else None

    def _cut(self, code: int = REVOKED) -> None:
        async def close() -> None:
            with contextlib.suppress(OSError, RuntimeError):  # It has closed meanwhile.
                await self.cut_off(code)

        self._closing = self._closing or asyncio.create_task(close())

    async def cut_off(self, code: int) -> None:
        await self.close(code)


async def _nothing() -> Any:
    await asyncio.Event().wait()


class Refuse(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = "none"

    async def connect(self) -> None:
        await self.close()
