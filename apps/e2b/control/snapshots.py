"""Snapshots and forks."""

import asyncio
from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.common.database import in_database
from apps.common.errors import Conflict, Missing, Refusal, parse
from apps.e2b import actions, describing, sdk_requests
from apps.e2b.control.lifecycle import Pause, abandon, handed_over, named_in, started, while_caller_stays
from apps.e2b.wire import Timeout, Wire, read_body
from apps.sandboxes import forking, sources
from apps.sandboxes.actions import snapshots, templates
from apps.sandboxes.models import Sandbox, Snapshot
from cubespec.racing import together
from cubespec.requests import MAX_FORKS, Fork, NewSnapshot


class ForkRequest(Wire):
    timeout: Timeout = sdk_requests.DEFAULT_TIMEOUT
    count: Annotated[int, Field(ge=1, le=MAX_FORKS)] = 1


class SnapshotRequest(Pause):
    name: str | None = None


def described(snapshot: Snapshot) -> describing.Json:
    return {"snapshotID": snapshot.name, "names": [snapshot.name]}


async def take(request: Request, actor: Actor) -> Response:
    """It replaces one of the same name."""
    asked, sandbox = await read_body(SnapshotRequest, request), await named_in(request, actor)
    name = parse(NewSnapshot, {"name": asked.name and sdk_requests.snapshot_name(asked.name)}).name
    if await in_database(sources.usable_templates(sandbox.project).filter(name=name).exists):
        raise Conflict(f"There is a template named {name}.")
    await in_database(snapshots.check_room_to_keep, actor, sandbox, name)
    async with forking.passing_snapshot(actor, sandbox) as snapshot:
        await in_database(
            snapshots.keep_snapshot, actor, snapshot, name or snapshot.name, from_disk=not asked.memory
        )
    return JSONResponse(described(snapshot), 201)


def _delete(actor: Actor, name: str) -> None:
    project = actor.project()
    if snapshot := project.snapshots.filter(name=name, expires_at=None).first():
        snapshots.delete_snapshot(actor, snapshot)
    elif template := project.templates.filter(name=name.lower()).first():
        templates.delete_template(actor, template)
    else:
        raise Missing(f"There is no snapshot or template {name[:253]!r}.")


async def delete(request: Request, actor: Actor) -> Response:
    await in_database(
        _delete, actor, sdk_requests.snapshot_name(request.path_params["name"]).replace("\0", "")
    )
    return Response(status_code=204)


async def fork(request: Request, actor: Actor) -> Response:
    """Each fork starts, or fails, by itself."""
    asked, parent = await read_body(ForkRequest, request), await named_in(request, actor)
    forks = await forking.fork(actor, parent, Fork(count=asked.count, lifetime=max(asked.timeout, 0.001)))

    async def outcome(sandbox: Sandbox) -> describing.Json:
        try:
            await started(sandbox)
        except Refusal as refusal:
            await abandon(actor, sandbox)
            return {"error": {"code": refusal.status, "message": refusal.message}}
        return {"sandbox": await handed_over(request, actor, sandbox)}

    try:
        await in_database(actions.inherit_options, parent, forks)
        return JSONResponse(await while_caller_stays(request, together(*map(outcome, forks))), 201)
    except BaseException:
        await asyncio.gather(*(abandon(actor, sandbox) for sandbox in forks))
        raise
