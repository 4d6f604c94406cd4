"""The Content-Security-Policy of every answer that names none of its own."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

HEADER = "Content-Security-Policy"
STRICT = "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
# xterm.js and Swagger UI write styles of their own. Scripts stay as strict.
OWN_STYLES = f"{STRICT}; style-src 'self' 'unsafe-inline'; img-src 'self' data:"

Answering = Callable[[HttpRequest], HttpResponseBase]


def with_policy(policy: str, answer: Answering) -> Answering:
    def guarded(request: HttpRequest) -> HttpResponseBase:
        response = answer(request)
        response.headers.setdefault(HEADER, policy)
        return response

    return guarded


def strict_policy(answer: Answering) -> Answering:
    return with_policy(STRICT, answer)
