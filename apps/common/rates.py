"""Bounds how often one caller is served by this process, before a body is read or a token looked up."""

import time
from collections import OrderedDict
from collections.abc import Hashable

from django.conf import settings
from starlette.types import ASGIApp, Receive, Scope, Send

from apps.common import callers
from apps.common.answering import as_response
from apps.common.errors import Refusal

BURST_SECONDS = 10
CALLERS_AT_AN_ADDRESS = 4  # So that making up tokens does not help.
REMEMBERED = 50_000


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
    """Also sets `callers.current` for all that it lets through."""

    def __init__(self, application: ASGIApp) -> None:
        self._application, self._buckets = application, Buckets()

    def _allows(self, caller: callers.Caller) -> bool:
        if not caller.address:  # A local node, on the Unix socket.
            return True
        rate, take = settings.REQUESTS_A_SECOND, self._buckets.take
        by_address = caller.pool, "address", caller.address
        return take((caller.pool, caller.credentials), rate) and take(
            by_address, rate * CALLERS_AT_AN_ADDRESS
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._allows(caller := callers.Caller(scope)):
            token = callers.current.set(caller)
            try:
                return await self._application(scope, receive, send)
            finally:
                caller.end()
                callers.current.reset(token)
        message = f"More than {settings.REQUESTS_A_SECOND:g} requests a second. Slow down."
        refusal = Refusal(message, code="rate_limited", status=429)
        return await as_response(refusal, scope, {"Retry-After": "1"})(scope, receive, send)
