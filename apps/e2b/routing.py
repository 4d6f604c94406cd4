"""Takes the SDK's requests before Django, which would read a whole body first."""

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from apps.common.answering import answering
from apps.e2b import control, envd
from apps.e2b.volumes import content
from apps.e2b.wire import error_response

API = "/e2b"
SANDBOX = "/e2b/sandbox"
VOLUME = "/e2b/volume"
SIGNED_FILES = "/files"  # The SDK drops the path of E2B_SANDBOX_URL from the URLs that it signs.


class E2BRoutes:
    def __init__(self, otherwise: ASGIApp) -> None:
        self._otherwise = otherwise

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path != SIGNED_FILES and not path.startswith(f"{API}/"):
            return await self._otherwise(scope, receive, send)
        async with answering(scope, receive, send, error_response) as send:
            if path == SIGNED_FILES or path.startswith(f"{SANDBOX}/"):
                return await envd.serve(Request(scope, receive), SANDBOX, send)
            if path.startswith(f"{VOLUME}/"):
                answer = await content.serve(Request(scope, receive), path.removeprefix(VOLUME))
                return await answer(scope, receive, send)
            return await control.router({**scope, "root_path": API}, receive, send)
