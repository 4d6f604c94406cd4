"""Calls to a sandbox that may be off its node for a while. They wait for it, and outlast a preemption."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from django.conf import settings
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.database import in_database
from apps.common.errors import Conflict, Missing, Refusal
from apps.sandboxes.actions import sleeping
from apps.sandboxes.actions.pausing import resume_sandbox
from apps.sandboxes.for_guests import guest
from apps.sandboxes.lookup import wait_until
from apps.sandboxes.models import Expiry, Sandbox
from apps.sandboxes.states import FINISHED, State
from cubespec.reasons import Reason
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event

RETRY_SECONDS = 0.2  # It doubles. A change of the sandbox ends the wait sooner.
LONGEST_RETRY_SECONDS = 3
FOR_EVER = 1e9
# After these errors a request has had no effect in the guest, so it can be sent again.
NOT_THERE = ("paused", "not_running", "unavailable")

T = TypeVar("T")


class Gone(Refusal):
    status, code = 502, "gone"


class Paused(Refusal):
    status, code = 502, "paused"


class Displaced(Refusal):
    status, code = 503, "displaced"

    def __init__(self, sandbox: Sandbox) -> None:
        how = "is paused until there is room for it" if sandbox.saved_state else f"is {sandbox.state}"
        hint = sandbox.suggestion and f"Suggestion: {sandbox.suggestion}"
        super().__init__(" ".join(filter(None, [f"The sandbox {how}.", sandbox.message, hint])))
        self.keeps_its_place = sandbox.takes_calls


def load(sandbox_id: str) -> Sandbox | None:
    return Sandbox.objects.select_related("project", "template", "node").filter(pk=sandbox_id).first()


def heading_for(sandbox: Sandbox) -> str:
    return (
        sandbox.state_after_teardown if sandbox.state in (State.PAUSING, State.TERMINATING) else sandbox.state
    )


def is_gone(sandbox: Sandbox) -> bool:
    """Whether it has ended, is being deleted, or has expired and will be deleted by the next sweep."""
    ends_by_deletion = sandbox.on_expiry == Expiry.DELETE or (
        sandbox.state == State.PAUSED and not sandbox.is_asleep
    )
    expired = ends_by_deletion and sandbox.expires_at is not None and sandbox.expires_at <= timezone.now()
    return expired or heading_for(sandbox) in (*FINISHED, State.DELETED)


async def reach(
    sandbox_id: str, seconds: float, *, may_resume: bool = True, may_wake: bool = True
) -> Sandbox:
    """The sandbox, once it runs."""
    deadline = time.monotonic() + seconds
    while True:
        if not (sandbox := await in_database(load, sandbox_id)) or is_gone(sandbox):
            raise Gone(f"The sandbox was not found. {sandbox.message if sandbox else ''}".strip())
        if sandbox.state == State.RUNNING:
            return sandbox
        if sandbox.is_away_for_idleness:
            if may_wake and heading_for(sandbox) == State.PAUSED:
                await in_database(sleeping.wake, sandbox)
        elif heading_for(sandbox) == State.PAUSED:
            if not (may_resume and sandbox.auto_resume) or sandbox.reason == Reason.RESUME_FAILED:
                raise Paused(f"The sandbox was not found running: it is paused. {sandbox.message}")
            with contextlib.suppress(Conflict, Missing):
                await in_database(resume_sandbox, CLUSTER, sandbox)
        if (left := deadline - time.monotonic()) <= 0:
            raise Displaced(sandbox)
        await changed(sandbox, left)


async def changed(sandbox: Sandbox, seconds: float) -> None:
    await wait_until(sandbox, lambda it: it["version"] > sandbox.version, seconds)


async def once_there(
    sandbox_id: str, seconds: float, work: Callable[[Sandbox], Awaitable[T]], *, may_resume: bool = True
) -> T:
    deadline, delay = time.monotonic() + seconds, RETRY_SECONDS
    while True:
        sandbox = await reach(sandbox_id, deadline - time.monotonic(), may_resume=may_resume)
        try:
            return await work(sandbox)
        except StreamError as error:
            if error.code not in NOT_THERE or time.monotonic() > deadline:
                raise
        with contextlib.suppress(Missing):
            await changed(sandbox, min(delay, deadline - time.monotonic()))
        delay = min(2 * delay, LONGEST_RETRY_SECONDS)


async def when_awake(sandbox: Sandbox, work: Callable[..., Awaitable[T]], /, *args: Any, **options: Any) -> T:
    """Call one of `guest`'s functions. It waits out a sleep or a snapshot, and no other absence."""
    if sandbox.state == State.RUNNING:
        try:
            return await work(sandbox, *args, **options)
        except StreamError as error:
            if error.code not in ("paused", "not_running"):
                raise
            if not ((now := await in_database(load, sandbox.pk)) and now.takes_calls):
                raise
    patience = settings.CALL_PATIENCE.total_seconds()
    try:
        return await once_there(sandbox.pk, patience, lambda it: work(it, *args, **options), may_resume=False)
    except (Gone, Paused) as error:
        raise Conflict(error.message, code="not_running") from None


async def follow(
    sandbox_id: str, stream: Stream, operation: str, **which: Any
) -> AsyncIterator[tuple[Kind, Any]]:
    """Output as bytes, and events, until the guest ends the stream. After a pause that the cluster made, or a
    snapshot, `operation` takes it up again.
    """
    while True:
        with contextlib.closing(stream):
            try:
                while True:
                    kind, payload = await stream.receive()
                    if kind is not Kind.EVENT:
                        yield kind, payload
                    elif (event := decode_event(payload))["event"] == "detached":
                        break
                    else:
                        yield kind, event
                        if event["event"] != "item":
                            return
            except StreamError as error:
                if error.code != "paused":
                    raise

        def again(sandbox: Sandbox) -> Awaitable[tuple[Stream, Event]]:
            return guest.start_operation(sandbox, operation, **which)

        stream, _ = await once_there(sandbox_id, FOR_EVER, again, may_resume=False)
