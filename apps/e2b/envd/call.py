"""A call into one sandbox for the user whose credential fetched its access token."""

import base64
import binascii
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from starlette.requests import Request

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use
from apps.common.database import in_database
from apps.common.errors import Model, Refusal
from apps.e2b.wire import patience
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.models import Sandbox
from cubespec.streams import Event, Stream

T = TypeVar("T")

MARGIN_SECONDS = 2  # So that our reason for giving up arrives before the caller's own deadline.


class Call:
    def __init__(self, request: Request, sandbox_id: str, actor: Actor) -> None:
        self.request, self.sandbox_id, self.actor = request, sandbox_id, actor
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
        return await availability.once_there(self.sandbox_id, seconds, work)

    async def start_when_running(
        self, operation: str, /, audited: dict[str, str] | None = None, **arguments: Any
    ) -> tuple[Stream, Event]:
        async def work(sandbox: Sandbox) -> tuple[Stream, Event]:
            if audited:
                await in_database(audit_use, self.actor, operation, sandbox, **audited)
            return await guest.start_operation(sandbox, operation, user=self.user, **arguments)

        return await self.once_there(work)

    async def answer_to(self, operation: str, /, **arguments: Any) -> Event:
        stream, answer = await self.start_when_running(operation, **arguments)
        stream.close()
        return answer

    async def has_ended(self) -> bool:
        sandbox = await in_database(availability.load, self.sandbox_id)
        return not sandbox or availability.is_gone(sandbox)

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
