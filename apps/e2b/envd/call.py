"""A call into one sandbox by the holder of its access token."""

import base64
import binascii
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from starlette.requests import Request

from apps.accounts.actions import audit_use
from apps.common.database import in_database
from apps.common.errors import Model, Refusal
from apps.e2b.actions import HOLDER
from apps.e2b.wire import patience
from apps.sandboxes import guest, reaching
from apps.sandboxes.models import Sandbox
from cubespec.streams import Event, Stream

T = TypeVar("T")

MARGIN_SECONDS = 2  # So that our reason for giving up arrives before the caller's own deadline.


class Call:
    def __init__(self, request: Request, sandbox_id: str) -> None:
        self.request, self.sandbox_id = request, sandbox_id
        milliseconds = request.headers.get("connect-timeout-ms", "")[:12]
        self.timeout = int(milliseconds) / 1000 if milliseconds.isdecimal() else None
        self.user = request.query_params.get("username") or _basic_user(
            request.headers.get("authorization", "")
        )

    async def once_there(self, work: Callable[[Sandbox], Awaitable[T]]) -> T:
        seconds = (
            min(patience(), max(self.timeout / 2, self.timeout - MARGIN_SECONDS))
            if self.timeout
            else patience()
        )
        return await reaching.once_there(self.sandbox_id, seconds, work)

    async def begin(
        self, operation: str, /, audited: dict[str, str] | None = None, **arguments: Any
    ) -> tuple[Stream, Event]:
        async def work(sandbox: Sandbox) -> tuple[Stream, Event]:
            if audited:
                await in_database(audit_use, HOLDER, operation, sandbox, **audited)
            return await guest.begin(sandbox, operation, user=self.user, **arguments)

        return await self.once_there(work)

    async def ask(self, operation: str, /, **arguments: Any) -> Event:
        stream, answer = await self.begin(operation, **arguments)
        stream.close()
        return answer

    async def has_ended(self) -> bool:
        sandbox = await in_database(reaching.load, self.sandbox_id)
        return not sandbox or reaching.is_gone(sandbox)

    async def collect(self, operation: str, model: type[Model], /, **arguments: Any) -> list[Model]:
        return await self.once_there(
            lambda it: guest.collect(it, operation, model, user=self.user, **arguments)
        )


def _basic_user(authorization: str) -> str | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        return base64.b64decode(encoded).decode().rpartition(":")[0] or None if scheme == "Basic" else None
    except (binascii.Error, ValueError):
        raise Refusal("The Authorization header names no user.") from None
