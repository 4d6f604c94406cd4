"""Bounds how often one caller is served by this process, before a body is read or a token looked up."""

import time
from collections import OrderedDict
from collections.abc import Hashable

from django.conf import settings
from starlette.types import ASGIApp, Receive, Scope, Send

from apps.common.answering import as_response
from apps.common.errors import Refusal

BURST_SECONDS = 10
CALLERS_AT_AN_ADDRESS = 4  # So that making up tokens does not help.
REMEMBERED = 50_000
CREDENTIALS = (
    b"authorization",
    b"x-api-key",
    b"x-access-token",
    b"cubeweb-token",
    b"e2b-traffic-access-token",
    b"cookie",
)


class Buckets:
    def __init__(self) -> None:
        self._empty_at: OrderedDict[Hashable, float] = OrderedDict()

    def take(self, key: Hashable, rate: float) -> bool:
        now = time.monotonic()
        due = max(now, self._empty_at.pop(key, 0))
        is_allowed = due - now < BURST_SECONDS
        self._empty_at[key] = due + is_allowed / rate
        if len(self._empty_at) > REMEMBERED:
            self._empty_at.popitem(last=False)
        return is_allowed


class RateLimited:
    def __init__(self, application: ASGIApp) -> None:
        self._application, self._buckets = application, Buckets()

    def _allows(self, scope: Scope) -> bool:
        if not (client := scope.get("client")):  # A local node, on the Unix socket.
            return True
        rate, headers = settings.REQUESTS_A_SECOND, dict(scope["headers"])
        credentials = next((hash(headers[it]) for it in CREDENTIALS if it in headers), client[0])
        take = self._buckets.take
        return take(credentials, rate) and take(("address", client[0]), rate * CALLERS_AT_AN_ADDRESS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._allows(scope):
            return await self._application(scope, receive, send)
        message = f"More than {settings.REQUESTS_A_SECOND:g} requests a second. Slow down."
        refusal = Refusal(message, code="rate_limited", status=429)
        return await as_response(refusal, scope, {"Retry-After": "1"})(scope, receive, send)
