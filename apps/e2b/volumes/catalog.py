"""Making, finding and deleting volumes, under `E2B_API_URL`."""

import asyncio
import contextlib

from django.conf import settings
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.database import in_database
from apps.common.errors import Missing
from apps.e2b.describing import Json
from apps.e2b.volumes.tokens import token_for
from apps.e2b.wire import Wire, patience, read_body
from apps.sandboxes.actions import volumes
from apps.sandboxes.lookup import wait_until
from apps.sandboxes.models import Sandbox, Volume
from apps.sandboxes.models.sandbox import BEING_DELETED
from apps.sandboxes.states import State
from cubespec.placement.base import Name


class Create(Wire):
    name: Name


def find(actor: Actor, volume_id: str) -> Volume:
    visible = actor.narrow(Volume.objects.filter(deleted=False)).select_related("project")
    if not (volume := visible.filter(pk=volume_id).first() if volume_id.isalnum() else None):
        raise Missing(f"Volume {volume_id[:100]} was not found.")
    return volume


def _listed(volume: Volume) -> Json:
    return {"volumeID": volume.pk, "name": volume.name}


def _with_token(actor: Actor, volume: Volume) -> Json:
    return _listed(volume) | {"token": token_for(actor, volume)}


async def create(request: Request, actor: Actor) -> Response:
    name, project = (await read_body(Create, request)).name, await in_database(actor.project)
    volume = Volume(project=project, name=name, size=settings.SDK_VOLUME_SIZE)
    await in_database(volumes.save_volume, actor, volume)
    return JSONResponse(_with_token(actor, volume), 201)


async def list_all(request: Request, actor: Actor) -> Response:
    return JSONResponse(
        await in_database(lambda: list(map(_listed, actor.project().volumes.filter(deleted=False))))
    )


async def info(request: Request, actor: Actor) -> Response:
    return JSONResponse(_with_token(actor, await in_database(find, actor, request.path_params["volume"])))


def _users_being_deleted(actor: Actor, volume: Volume) -> list[Sandbox]:
    assert volume.project
    actor.require(volume.project, Role.MEMBER)
    return list(volume.sandboxes.filter(BEING_DELETED))


async def delete(request: Request, actor: Actor) -> Response:
    """The SDK's `kill` returns before the sandbox has let go of its volumes."""
    volume = await in_database(find, actor, request.path_params["volume"])
    leaving = await in_database(_users_being_deleted, actor, volume)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience()):
            for sandbox in leaving:
                await wait_until(sandbox, lambda it: it["state"] == State.DELETED, patience())
    await in_database(volumes.delete_volume, actor, volume)
    return Response(status_code=204)
