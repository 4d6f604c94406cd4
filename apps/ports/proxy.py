"""Serves `PORT-ID.DOMAIN`. Django never sees those names, so a guest's pages share no origin with ours."""

import random
from functools import partial

from django.conf import settings
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from apps.accounts.revocation import Revocable
from apps.common import callers
from apps.common.answering import answering
from apps.common.database import in_database
from apps.common.errors import Refusal, Unavailable
from apps.common.rates import RateLimited
from apps.deployments.models import Deployment
from apps.ports import access, grants, http, websocket
from apps.ports.refusals import answer_for
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from cubespec.streams import Stream, StreamError

REPLICAS_TRIED = 3


class PortProxy:
    def __init__(self, otherwise: ASGIApp) -> None:
        # It has allowances of its own, so that a port's visitors cannot use up those of the API.
        self._otherwise, self._proxy = otherwise, RateLimited(Revocable(self._serve))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if named := access.read_host(Headers(scope=scope).get("host", "")):
            return await self._proxy({**scope, "port_of": named}, receive, send)
        return await self._otherwise(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        port, target_id = scope["port_of"]
        async with answering(scope, receive, send, partial(answer_for, scope)) as send:
            caller = Request(scope, receive) if scope["type"] == "http" else WebSocket(scope, receive, send)
            linked = caller.query_params.get(access.QUERY_KEY) if isinstance(caller, Request) else None
            holder = await in_database(grants.admit, linked, target_id) if linked else None
            if linked and holder:
                return await _swap_for_cookie(caller, linked)(scope, receive, send)
            if not await in_database(lambda: _is_public(target_id) or _has_token(caller, target_id)):
                message = "Give its token in the header CubeWeb-Token, or use the link from `cubeweb url`."
                raise Refusal(message, code="not_authenticated", status=401)
            if port == access.INTERPRETER_PORT:
                raise Refusal(f"Port {port} is the code interpreter's, and has no host name.", status=403)
            stream = await open_port(target_id, port)
            if isinstance(caller, Request):
                return await http.forward(caller, http.target_of(caller), stream, send)
            _drop_token_from_query(scope)
            return await websocket.forward(caller, stream)


def _has_token(caller: HTTPConnection, target_id: str) -> bool:
    """A browser also sends the cookie for another sandbox's page, so then the origin counts."""
    origin, site = caller.headers.get("origin"), caller.headers.get("sec-fetch-site")
    is_own_page = origin.partition("://")[2] == caller.headers["host"] if origin else site != "same-site"
    tokens = [*map(caller.headers.get, access.HEADERS), caller.query_params.get(access.QUERY_KEY)]
    tokens += [caller.cookies.get(access.COOKIE)] if is_own_page else []
    return any(grants.admit(token, target_id) for token in tokens)


def _drop_token_from_query(scope: Scope) -> None:
    pairs = scope["query_string"].split(b"&")
    scope["query_string"] = b"&".join(
        it for it in pairs if not it.startswith(access.QUERY_KEY.encode() + b"=")
    )


def _swap_for_cookie(request: HTTPConnection, token: str) -> Response:
    _drop_token_from_query(request.scope)
    response = RedirectResponse("/" + http.target_of(request).decode("latin-1").lstrip("/\\"))
    is_secure = request.scope["scheme"] == "https"
    response.set_cookie(access.COOKIE, token, httponly=True, secure=is_secure)
    return response


def _is_public(target_id: str) -> bool:
    deployments = Deployment.objects.filter(host_id=target_id, sandbox__public_ports=True)
    targets = (
        deployments if target_id.startswith("d") else Sandbox.objects.filter(pk=target_id, public_ports=True)
    )
    if project := targets.values_list("project", flat=True).first():
        callers.charge("ports", project)
    return bool(project)


def _some_ready_replicas(host_id: str) -> list[Sandbox]:
    if not (deployment := Deployment.objects.filter(host_id=host_id).first()):
        raise availability.Gone("The deployment was not found.")
    ready = deployment.sandboxes.filter(state=State.RUNNING, ready_at__isnull=False, node__ready=True)
    ids = list(ready.values_list("pk", flat=True))
    chosen = list(
        ready.select_related("node").filter(pk__in=random.sample(ids, min(len(ids), REPLICAS_TRIED)))
    )
    random.shuffle(chosen)
    return chosen


async def open_port(target_id: str, port: int) -> Stream:
    async def connect(sandbox: Sandbox) -> Stream:
        return (await guest.start_operation(sandbox, "connect", port=port))[0]

    if not target_id.startswith("d"):
        return await availability.once_there(target_id, settings.CALL_PATIENCE.total_seconds(), connect)
    failure: Exception = Unavailable("The deployment has no ready replica.")
    for replica in await in_database(_some_ready_replicas, target_id):
        try:
            return await connect(replica)
        except StreamError as error:
            failure = error
    raise failure
