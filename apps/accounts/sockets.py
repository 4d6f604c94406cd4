"""Who is at the other end of a websocket."""

from typing import Any

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib import auth
from django.http import HttpRequest
from django.http.request import split_domain_port, validate_host

from apps.accounts import actions, secrets
from apps.accounts.actors import Actor


def _identify(scope: Any) -> Actor | None:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if (secret := secrets.from_header(headers.get("authorization", ""))) is not None:
        token = actions.use_token(secret)
        return Actor(token.user, token) if token else None
    # A cookie counts only from our own pages. Channels' validator would ignore the port.
    host = headers.get("host", "")
    if not validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS):
        return None
    if headers.get("origin") not in (f"http://{host}", f"https://{host}"):
        return None
    request = HttpRequest()
    # Read afresh, so that a later check sees a logout.
    request.session = scope["session"].__class__(scope["session"].session_key)
    user = auth.get_user(request)
    return Actor(user) if user.is_authenticated else None


async def identify(scope: Any) -> Actor | None:
    """The caller, if their credentials are good at this moment."""
    actor: Actor | None = await database_sync_to_async(_identify)(scope)
    return actor


class Refuse(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = "none"

    async def connect(self) -> None:
        await self.close()
