"""Creating, pausing, resuming and ending sandboxes."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Coroutine
from typing import Annotated, TypeVar

from pydantic import Field
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.database import in_database
from apps.common.errors import Conflict, Missing, Refusal, Unavailable
from apps.e2b import actions, describing, sdk_requests
from apps.e2b.wire import ComeBackLater, NotOffered, Timeout, Wire, patience, read_body
from apps.ports.http import until_caller_leaves
from apps.sandboxes.actions import pausing, requests
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.forking import PATIENCE_SECONDS
from apps.sandboxes.lookup import wait_until
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.sandboxes.status import has_left
from cubespec.fields import MAX_SECONDS
from cubespec.reasons import Reason
from cubespec.streams import StreamError

T = TypeVar("T")
# In these versions `connect` sets the timeout, and resumes the sandbox only if that fails.
RESUMES_AFTER_A_REFUSAL = re.compile(r"1\.|2\.[0-5]\.")

HEALTH_SECONDS = 10


class NewTimeout(Wire):
    timeout: Timeout


class Pause(Wire):
    memory: bool = True


class CheckedPause(Pause):
    require_healthy_guest: bool = False


class Connect(Pause):
    timeout: Timeout = sdk_requests.DEFAULT_TIMEOUT
    auto_pause: bool = False
    cpu_count: int | None = None
    memory_mb: int | None = Field(default=None, alias="memoryMB")


class Retention(Wire):
    paused_retention_seconds: Annotated[int, Field(ge=1)] | None


def named_in(request: Request, actor: Actor) -> Awaitable[Sandbox]:
    return in_database(actions.find, actor, request.path_params["id"])


async def while_caller_stays(request: Request, work: Coroutine[None, None, T]) -> T:
    working, leaving = asyncio.create_task(work), asyncio.create_task(until_caller_leaves(request))
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if leaving.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def started(sandbox: Sandbox, waited: float = 0) -> None:
    """Raises with the reason why it has not."""
    now = await wait_until(
        sandbox, lambda it: it["state"] not in (State.PENDING, State.STARTING), patience() - waited
    )
    if now["started_at"]:
        return
    why = " ".join(filter(None, [now["message"], now["suggestion"] and f"Suggestion: {now['suggestion']}"]))
    if now["reason"] == Reason.BUILDING_TEMPLATE:
        raise ComeBackLater(f"{now['message']} That goes on, and takes a few minutes once. Try again.")
    if now["state"] == State.STARTING:
        raise ComeBackLater(f"Node {now['node']} is still preparing the template. That goes on. Try again.")
    if now["state"] == State.PENDING:
        why = why or "No scheduler has looked at it: the queue is long, or none is running."
        raise Unavailable(f"The sandbox could not be placed in {patience():g} s. {why}")
    raise Refusal(f"The sandbox did not start. {why}", status=500)


def handed_over(request: Request, actor: Actor, sandbox: Sandbox) -> Awaitable[describing.Json]:
    return in_database(describing.with_tokens, actor, sandbox, request.headers["host"])


async def abandon(actor: Actor, sandbox: Sandbox) -> None:
    await in_database(requests.abandon_create, actor, sandbox, "Its caller never got it.")


async def create(request: Request, actor: Actor) -> Response:
    began = time.monotonic()  # On a busy machine the create itself takes some of the SDK's time.
    asked, key = await read_body(sdk_requests.Create, request), request.headers.get("idempotency-key", "")
    sandbox = await in_database(actions.create, actor, asked, key)
    try:
        await while_caller_stays(request, started(sandbox, time.monotonic() - began))
    except BaseException:
        if not (key and sandbox.started_at):  # An earlier try may have handed that one over.
            await abandon(actor, sandbox)
        raise
    return JSONResponse(await handed_over(request, actor, sandbox), 201)


async def kill(request: Request, actor: Actor) -> Response:
    await in_database(requests.delete_sandbox, actor, await named_in(request, actor))
    return Response(status_code=204)


async def set_timeout(request: Request, actor: Actor) -> Response:
    timeout, sandbox = (await read_body(NewTimeout, request)).timeout, await named_in(request, actor)
    is_paused = sandbox.state in (State.PAUSING, State.PAUSED) and not sandbox.is_away_for_idleness
    if is_paused and RESUMES_AFTER_A_REFUSAL.match(request.headers.get("package_version", "")):
        raise Missing("The sandbox was not found running: it is paused.")
    await in_database(requests.extend_sandbox, actor, sandbox, timeout)
    return Response(status_code=204)


async def _until_saved(sandbox: Sandbox) -> dict[str, str]:
    return await wait_until(sandbox, lambda it: has_left(it, [State.PAUSING]), PATIENCE_SECONDS)


async def _require_healthy_guest(actor: Actor, sandbox: Sandbox) -> None:
    await in_database(actor.require, sandbox.project, Role.MEMBER)
    try:
        await asyncio.wait_for(guest.call(sandbox, "stat", path="/", user="root"), HEALTH_SECONDS)
    except (StreamError, TimeoutError) as error:
        if isinstance(error, StreamError) and error.code == "paused":
            return
        why = str(error) or f"It said nothing for {HEALTH_SECONDS} s."
        raise Unavailable(f"The sandbox's agent does not respond, so it was left running. {why}") from None


async def pause(request: Request, actor: Actor) -> Response:
    """The SDK takes any 409 for "paused already", so nothing else may answer with that."""
    asked, sandbox = await read_body(CheckedPause, request), await named_in(request, actor)
    if asked.require_healthy_guest and sandbox.state == State.RUNNING:
        await _require_healthy_guest(actor, sandbox)
    try:
        now = await _until_saved(await in_database(actions.pause, actor, sandbox, memory=asked.memory))
    except Conflict as conflict:
        raise conflict if conflict.code == actions.ALREADY_PAUSED else Refusal(conflict.message) from None
    if now["reason"] == Reason.PAUSE_FAILED or not has_left(now, [State.PAUSING]):
        raise Refusal(f"The sandbox could not be paused. {now['message']}", status=500)
    return Response(status_code=204)


async def connect(request: Request, actor: Actor) -> Response:
    asked, sandbox = await read_body(Connect, request), await named_in(request, actor)
    if asked.cpu_count or asked.memory_mb:
        raise NotOffered("a new size at a resume")
    if asked.auto_pause:
        raise NotOffered("autoPause at a resume", "Ask for it at the create.")
    if sandbox.state == State.PAUSING and not sandbox.takes_calls:
        await _until_saved(sandbox)
    resumed = await in_database(actions.connect, actor, sandbox, asked.timeout, memory=asked.memory)
    try:
        await availability.reach(sandbox.pk, patience())
    except availability.Gone as gone:
        raise Missing(gone.message) from None
    except availability.Displaced:
        if resumed:  # Or it would start later, for nobody.
            with contextlib.suppress(Refusal):
                await in_database(actions.pause, actor, sandbox, memory=True)
        raise
    is_new = resumed or request.url.path.endswith("/resume")
    return JSONResponse(await handed_over(request, actor, sandbox), 201 if is_new else 200)


async def change_network(request: Request, actor: Actor) -> Response:
    change = await read_body(sdk_requests.NetworkChange, request)
    await guest.until_network_changed(
        await in_database(actions.change_network, actor, await named_in(request, actor), change)
    )
    return Response(status_code=204)


async def set_retention(request: Request, actor: Actor) -> Response:
    seconds = min((await read_body(Retention, request)).paused_retention_seconds or MAX_SECONDS, MAX_SECONDS)
    await in_database(pausing.set_retention, actor, await named_in(request, actor), seconds)
    return Response(status_code=204)
