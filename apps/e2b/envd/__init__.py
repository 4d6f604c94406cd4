"""The routes under `E2B_SANDBOX_URL`. Headers say which sandbox and which port is meant."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from apps.common.errors import Refusal
from apps.e2b.describing import ACCESS
from apps.e2b.envd import filesystem, interpreter, processes, transfers
from apps.e2b.envd.call import Call
from apps.e2b.envd.connect import Method
from apps.e2b.wire import ENVD_PORT, NotOffered
from apps.ports import access, http
from apps.ports.proxy import open_port
from apps.sandboxes import reaching
from cubespec.streams import StreamError


async def health(call: Call) -> Response:
    """It resumes nothing. The SDK takes a 502 for "not running"."""
    try:
        await reaching.reach(call.sandbox_id, 0, may_resume=False)
    except reaching.Displaced as displaced:
        if not displaced.keeps_its_place:
            raise Refusal(displaced.message, status=502) from None
    return Response(status_code=204)


METHODS: dict[tuple[str, str], Method] = {
    ("GET", "/health"): health,
    ("GET", "/files"): transfers.download,
    ("HEAD", "/files"): transfers.download,
    ("POST", "/files"): transfers.upload,
    **{("POST", f"/process.Process/{name}"): it for name, it in processes.METHODS.items()},
    **{("POST", f"/filesystem.Filesystem/{name}"): it for name, it in filesystem.METHODS.items()},
}


def _require_access(request: Request, sandbox_id: str) -> None:
    if not access.opens(request.headers.get("x-access-token"), sandbox_id, ACCESS):
        raise Refusal("The access token is missing, or is not this sandbox's.", status=401)


async def serve(request: Request, prefix: str, send: Send) -> None:
    sandbox_id, port = (
        request.headers.get("e2b-sandbox-id", ""),
        request.headers.get("e2b-sandbox-port", str(ENVD_PORT)),
    )
    if port != str(ENVD_PORT):
        return await _forward(
            Call(request, sandbox_id), port, http.target_of(request).removeprefix(prefix.encode()), send
        )
    path: str = request.scope["path"].removeprefix(prefix)
    if path == "/files" and "x-access-token" not in request.headers:
        call = await transfers.signed_call(request)
    else:
        _require_access(request, sandbox_id)
        call = Call(request, sandbox_id)
    if not (method := METHODS.get((request.method, path))):
        raise NotOffered(f"the sandbox route {request.method} {path[:200]}")
    return await (await method(call))(request.scope, request.receive, send)


async def _forward(call: Call, port: str, target: bytes, send: Send) -> None:
    if not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
        raise Refusal("E2b-Sandbox-Port must be from 1 to 65535.")
    has_traffic_token = access.opens(call.request.headers.get("e2b-traffic-access-token"), call.sandbox_id)
    if int(port) != access.INTERPRETER_PORT:
        if not has_traffic_token:
            raise Refusal("The traffic access token is missing, or is not this sandbox's.", status=401)
    # Old SDKs send only the access token, and for contexts new ones send only the other.
    elif not (has_traffic_token and target.startswith(b"/contexts")):
        _require_access(call.request, call.sandbox_id)
    try:
        if int(port) == access.INTERPRETER_PORT:
            await interpreter.forward(call, target, send)
        else:
            await http.forward(
                call.request, target or b"/", await open_port(call.sandbox_id, int(port)), send
            )
    except StreamError as error:
        if error.code == "port_closed":
            raise Refusal(
                f"The sandbox is running but port is not open. {error.message}", status=502
            ) from None
        raise
