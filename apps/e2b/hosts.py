"""The host names that the SDK builds itself when it has no URL: `api.DOMAIN` and `PORT-ID.DOMAIN`."""

from django.conf import settings
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from apps.e2b.routing import API, SANDBOX, SIGNED_FILES, VOLUME
from apps.e2b.wire import ENVD_PORT
from apps.ports import access


class SdkHosts:
    """Moves the SDK's requests to its usual routes. Any other, also to these ports, goes on unchanged."""

    def __init__(self, routes: ASGIApp, otherwise: ASGIApp) -> None:
        self._routes, self._otherwise = routes, otherwise

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (moved := _moved(HTTPConnection(scope))):
            return await self._routes(moved, receive, send)
        return await self._otherwise(scope, receive, send)


def _moved(caller: HTTPConnection) -> Scope | None:
    scope, host = caller.scope, caller.headers.get("host", "")
    name = host.lower().partition(":")[0].removesuffix(".")
    if name == f"api.{settings.SANDBOX_DOMAIN.partition(':')[0]}" and name not in settings.ALLOWED_HOSTS:
        return _under(VOLUME if scope["path"].startswith("/volumecontent/") else API, scope)
    if not ((named := access.read_host(host)) and _is_from_sdk(caller, named[0])):
        return None
    headers = MutableHeaders(scope=(moved := _under(SANDBOX, scope)))
    headers["e2b-sandbox-port"], headers["e2b-sandbox-id"] = str(named[0]), named[1]
    return moved


def _is_from_sdk(caller: HTTPConnection, port: int) -> bool:
    has_token = "x-access-token" in caller.headers
    if port == ENVD_PORT:
        return has_token or (caller.scope["path"] == SIGNED_FILES and "signature" in caller.query_params)
    return port == access.INTERPRETER_PORT and (has_token or "e2b-traffic-access-token" in caller.headers)


def _under(prefix: str, scope: Scope) -> Scope:
    return {**scope, "path": prefix + scope["path"], "raw_path": prefix.encode() + scope["raw_path"]}
