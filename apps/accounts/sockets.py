"""Who is at the other end of a websocket."""

from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.http import parse_cookie
from django.http.request import split_domain_port, validate_host

from apps.accounts import actions, secrets
from apps.accounts.actors import Actor
from apps.accounts.revocation import actor_of_session
from apps.common.database import in_database

REVOKED = 4401  # The close code.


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
    return actor_of_session(parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME))


async def identify(scope: Any) -> Actor | None:
    """The caller, if their credentials are good at this moment."""
    return await in_database(_identify, scope)


class Refuse(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = "none"

    async def connect(self) -> None:
        await self.close()
