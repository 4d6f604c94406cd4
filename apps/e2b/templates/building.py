"""The routes of a build: its id, its files, its start, and its status and log."""

from typing import Annotated, Literal
from uuid import UUID

from django.core import signing
from django.utils import timezone
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role, Token
from apps.common import callers
from apps.common.database import in_database
from apps.common.errors import Forbidden, Missing, parse
from apps.e2b.describing import Json
from apps.e2b.models import PendingBuild
from apps.e2b.templates import actions, describing, names, sdk_requests
from apps.e2b.wire import Wire, read_body, read_query
from apps.sandboxes import sources
from apps.sandboxes.actions import uploads
from apps.sandboxes.models import Build

UPLOAD_PATH = "/template-files"
UPLOAD_SECONDS = 3600
LEVELS = ("debug", "info", "warn", "error")
_PURPOSE = "cubeweb template files"


class BuildPath(Wire):
    name: str
    build: UUID


class FilesPath(Wire):
    name: str
    hash: sdk_requests.FilesHash


class LogQuery(Wire):
    logs_offset: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=0, le=1000)] = 100
    level: Literal["debug", "info", "warn", "error"] = "debug"


async def reserve(request: Request, actor: Actor) -> Response:
    pending = await in_database(actions.reserve, actor, await read_body(sdk_requests.NewBuild, request))
    ids = {"templateID": pending.name, "buildID": str(pending.uid), "tags": pending.tags}
    return JSONResponse(ids | {"public": False, "names": [pending.name], "aliases": [pending.name]}, 202)


async def upload_link(request: Request, actor: Actor) -> Response:
    """The SDK sends no key with the files, so the link stands for this caller's."""

    def look() -> Json:
        actor.require(project := actor.project(), Role.MEMBER)
        assert actor.token
        signed = signing.dumps([actor.token.pk, alias], salt=_PURPOSE)
        url = str(
            request.url.replace(path=request.scope["root_path"] + UPLOAD_PATH, query=f"signature={signed}")
        )
        return {"present": bool(uploads.find(project, alias)), "url": url}

    alias = parse(FilesPath, request.path_params).hash
    return JSONResponse(await in_database(look), 201)


def _uploader(signed: str) -> tuple[Project, str]:
    try:
        token_id, alias = signing.loads(signed, salt=_PURPOSE, max_age=UPLOAD_SECONDS)
    except signing.BadSignature:
        raise Forbidden("This link for an upload is wrong, or more than an hour old.") from None
    if not (token := Token.valid().filter(pk=token_id).first()):
        raise Forbidden("The API key that this link was made for is expired or revoked.")
    actor = Actor(token.user, token)
    actor.require(project := actor.project(), Role.MEMBER)
    return project, alias


async def receive_files(request: Request) -> Response:
    project, alias = await in_database(_uploader, request.query_params.get("signature", ""))
    callers.charge("project", project.pk)
    await uploads.receive(project, request.stream(), alias)
    return Response()


async def start(request: Request, actor: Actor) -> Response:
    uid = parse(BuildPath, request.path_params).build
    await in_database(actions.start, actor, uid, await read_body(sdk_requests.Steps, request))
    return Response(status_code=202)


def _level(line: str) -> str:
    return "error" if line.startswith("==> Failed") else "warn" if line.startswith("==> Warning") else "info"


def _entries(build: Build, query: LogQuery) -> list[Json]:
    """A line counts once it is whole. The log keeps no times, so each gets the time at which it is read."""
    at, shown = (build.finished_at or timezone.now()).isoformat(), LEVELS[LEVELS.index(query.level) :]
    lines = [line for line in build.log.split("\n")[:-1] if _level(line) in shown]
    return [
        {"timestamp": at, "message": line.removeprefix("==> "), "level": _level(line)}
        for line in lines[query.logs_offset : query.logs_offset + query.limit]
    ]


def _status(actor: Actor, path: BuildPath, query: LogQuery) -> Json:
    project, name = actor.project(), names.split(path.name)[0]
    answer: Json = {"templateID": name, "buildID": str(path.build), "logs": [], "logEntries": []}
    if PendingBuild.objects.filter(project=project, name=name, pk=path.build).exists():
        return answer | {"status": "waiting"}
    builds = Build.objects.filter(version__template__in=sources.usable_templates(project).filter(name=name))
    if not (build := builds.select_related("version").filter(version__uid=path.build).first()):
        raise Missing(f"The build {path.build} of the template {name!r} does not exist.")
    entries = _entries(build, query)
    answer |= {"logEntries": entries, "logs": [it["message"] for it in entries]}
    if (status := describing.STATUSES[build.version.state]) == "error":
        reason = {"message": build.version.message, "logEntries": _entries(build, LogQuery(level="error"))}
        answer["reason"] = reason | ({"step": build.failed_step} if build.failed_step else {})
    return answer | {"status": status}


async def status(request: Request, actor: Actor) -> Response:
    path, query = parse(BuildPath, request.path_params), read_query(LogQuery, request)
    return JSONResponse(await in_database(_status, actor, path, query))


async def logs(request: Request, actor: Actor) -> Response:
    path, query = parse(BuildPath, request.path_params), read_query(LogQuery, request)
    return JSONResponse({"logs": (await in_database(_status, actor, path, query))["logEntries"]})
