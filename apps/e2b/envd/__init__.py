"""The routes under `E2B_SANDBOX_URL`. Headers say which sandbox and which port is meant."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from apps.common.database import in_database
from apps.common.errors import Refusal
from apps.e2b.describing import ACCESS
from apps.e2b.envd import filesystem, interpreter, processes, transfers
from apps.e2b.envd.call import Call
from apps.e2b.envd.connect import Method
from apps.e2b.wire import ENVD_PORT, NotOffered
from apps.ports import access, grants, http
from apps.ports.proxy import open_port
from apps.sandboxes.for_guests import availability
from cubespec.streams import StreamError

ACCESS_TOKEN, TRAFFIC_TOKEN = "x-access-token", "e2b-traffic-access-token"


async def health(call: Call) -> Response:
    """It resumes nothing. The SDK takes a 502 for "not running"."""
    try:
        await availability.reach(call.sandbox_id, 0, may_resume=False, may_wake=False)
    except availability.Displaced as displaced:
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


async def _admitted(request: Request, sandbox_id: str, header: str = ACCESS_TOKEN) -> Call:
    purpose, name = (ACCESS, "access") if header == ACCESS_TOKEN else (access.PORTS, "traffic access")
    if not (actor := await in_database(grants.admit, request.headers.get(header), sandbox_id, purpose)):
        message = f"The {name} token is missing, is not this sandbox's, or has ended. Connect again."
        raise Refusal(message, status=401)
    return Call(request, sandbox_id, actor)


async def serve(request: Request, prefix: str, send: Send) -> None:
    sandbox_id, port = (
        request.headers.get("e2b-sandbox-id", ""),
        request.headers.get("e2b-sandbox-port", str(ENVD_PORT)),
    )
    if not sandbox_id and ACCESS_TOKEN in request.headers:  # Older SDKs name none after a `connect`.
        sandbox_id = await in_database(grants.target_of, request.headers[ACCESS_TOKEN])
    if port != str(ENVD_PORT):
        return await _forward(
            request, sandbox_id, port, http.target_of(request).removeprefix(prefix.encode()), send
        )
    path: str = request.scope["path"].removeprefix(prefix)
    if path == "/files" and ACCESS_TOKEN not in request.headers:
        call = await transfers.signed_call(request)
    else:
        call = await _admitted(request, sandbox_id)
    if not (method := METHODS.get((request.method, path))):
        raise NotOffered(f"the sandbox route {request.method} {path[:200]}")
    return await (await method(call))(request.scope, request.receive, send)


async def _forward(request: Request, sandbox_id: str, port: str, target: bytes, send: Send) -> None:
    if not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
        raise Refusal("E2b-Sandbox-Port must be from 1 to 65535.")
    # To the interpreter, old SDKs send only the access token. For contexts, new ones send only the other.
    is_for_contexts = target.startswith(b"/contexts") and TRAFFIC_TOKEN in request.headers
    needs_access = int(port) == access.INTERPRETER_PORT and not is_for_contexts
    call = await _admitted(request, sandbox_id, ACCESS_TOKEN if needs_access else TRAFFIC_TOKEN)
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
