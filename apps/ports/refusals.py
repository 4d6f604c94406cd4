"""What the proxy answers when it cannot reach a port: a page for a browser, and JSON for a program."""

from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils import translation
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import Scope

from apps.common.errors import Refusal

# The page is served under the sandbox's own name, where the console's files are not.
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "Cache-Control": "no-store",
}


def answer_for(scope: Scope, refusal: Refusal) -> Response:
    headers = Headers(scope=scope)
    if "text/html" not in headers.get("accept", ""):
        return JSONResponse(refusal.as_json(), refusal.status)
    request = HttpRequest()
    request.META["HTTP_ACCEPT_LANGUAGE"] = headers.get("accept-language", "")
    with translation.override(translation.get_language_from_request(request)):
        page = render_to_string("port_refused.html", {"refusal": refusal, "port": scope["port_of"][0]})
    return HTMLResponse(page, refusal.status, HEADERS)
