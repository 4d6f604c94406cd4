"""The SDK's `Secret` class. Each of its secrets is one of ours with a single key."""

from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.common.database import in_database
from apps.common.errors import Conflict, Invalid, Missing, parse
from apps.e2b.control.listing import Page, one_page
from apps.e2b.describing import Json
from apps.e2b.wire import NotOffered, Wire, read_body, read_query
from apps.kinds import writing
from apps.kinds.binding import binding_of
from apps.secrets import users
from apps.secrets.models import Secret
from cubespec.secrets import NewSecret
from cubespec.sources import DEFAULT_KEY

ID_PREFIX = "sec_"


class Update(Wire):
    value: str = Field(repr=False)
    metadata: dict[str, str] | None = None


class Create(Update):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
    randomized_placeholder: bool = False


def _described(secret: Secret) -> Json:
    return {
        "secretID": f"{ID_PREFIX}{secret.pk}",
        "name": secret.name,
        "currentVersion": secret.revision,
        "metadata": secret.annotations,
        "createdAt": secret.created_at.isoformat(),
        "updatedAt": secret.updated_at.isoformat(),
        "randomizedPlaceholder": False,
        "placeholder": f"${{e2b.secrets.{secret.name}}}",
    }


def _find(actor: Actor, reference: str) -> Secret:
    rows, number = Secret.objects.filter(project=actor.project()), reference.removeprefix(ID_PREFIX)
    is_id = number != reference and number.isdecimal() and len(number) < 19
    named = rows.filter(pk=int(number)) if is_id else rows.filter(name=reference.lower().replace("\0", " "))
    if not (secret := named.select_related("project").first()):
        raise Missing(f"Secret {reference[:128]} was not found.")
    return secret


def _create(actor: Actor, asked: Create) -> Secret:
    if asked.randomized_placeholder:
        raise NotOffered("randomizedPlaceholder", "Any member of a project may use its secrets by name.")
    if asked.name.lower().startswith(ID_PREFIX):
        raise Invalid({"name": f"{ID_PREFIX} begins the ids of secrets"})
    fields = {
        "name": asked.name.lower(),
        "values": {DEFAULT_KEY: asked.value},
        "annotations": asked.metadata or {},
    }
    return writing.create(actor, Secret, binding_of(Secret).requested(actor, parse(NewSecret, fields)))


def _update(actor: Actor, reference: str, asked: Update) -> Secret:
    def changed(secret: Secret) -> dict[str, object]:
        if len(secret.sizes) > 1:
            raise Conflict(f"Secret {secret} has several keys. Change it with `cubeweb apply`.")
        values = {next(iter(secret.sizes), DEFAULT_KEY): asked.value}
        annotations = secret.annotations if asked.metadata is None else asked.metadata
        request = parse(NewSecret, {"name": secret.name, "values": values, "annotations": annotations})
        return {"contents": request.contents, "annotations": request.annotations}

    return writing.update(actor, Secret, _find(actor, reference).pk, changed)


async def create(request: Request, actor: Actor) -> Response:
    return JSONResponse(_described(await in_database(_create, actor, await read_body(Create, request))), 201)


async def update(request: Request, actor: Actor) -> Response:
    secret = await in_database(
        _update, actor, request.path_params["secret"], await read_body(Update, request)
    )
    await users.until_applied(secret)
    return JSONResponse(_described(secret))


async def info(request: Request, actor: Actor) -> Response:
    return JSONResponse(_described(await in_database(_find, actor, request.path_params["secret"])))


async def list_all(request: Request, actor: Actor) -> Response:
    rows = Secret.objects.filter(project=await in_database(actor.project)).defer("stored")
    return await in_database(one_page, rows, read_query(Page, request), _described)


async def delete(request: Request, actor: Actor) -> Response:
    secret = await in_database(_find, actor, request.path_params["secret"])
    await in_database(writing.delete, actor, secret)
    await users.until_applied(secret)
    return Response(status_code=204)
