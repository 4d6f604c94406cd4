"""The routes under `E2B_VOLUME_API_URL`, which take a volume's own token."""

import asyncio
import contextlib
import posixpath
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_use
from apps.accounts.models import Role
from apps.accounts.revocation import cut_if_revoked
from apps.accounts.secrets import from_header
from apps.common import callers
from apps.common.cleanup import when_request_ends
from apps.common.database import in_database
from apps.common.errors import DATABASE_TROUBLE, Refusal, Unavailable
from apps.e2b import downloads
from apps.e2b.describing import Json
from apps.e2b.envd.connect import as_text
from apps.e2b.envd.filesystem import LAST_SECOND, Path
from apps.e2b.volumes import catalog, tokens
from apps.e2b.wire import NotOffered, Wire, patience, read_body, read_query, reading_ahead
from apps.sandboxes.actions import volume_access
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.for_guests.guest import Amount, FileType, RawText
from apps.sandboxes.models import Sandbox, Volume
from cubespec.streams import Event, Stream
from cubespec.version import FIRST_RELEASE

TYPES = {"file": "file", "directory": "directory", "link": "symlink", "other": "unknown"}
NEW_OWNER = {"uid": 1000, "gid": 1000}  # Those of `user`, as whom the SDK's commands run.
DEEPEST = 200

T = TypeVar("T")
Id = Annotated[int, Field(ge=0, lt=2**32 - 1)]
Moment = Annotated[float, Field(allow_inf_nan=False)]


class AtPath(Wire):
    path: Annotated[Path, AfterValidator(lambda it: posixpath.normpath("/" + it.lstrip("/")))]


class Listing(AtPath):
    depth: Annotated[int, Field(ge=1)] = 1


class Access(Wire):
    uid: Id | None = None
    gid: Id | None = None
    mode: Annotated[int, Field(ge=0, le=0o7777)] | None = None

    def for_agent(self) -> Event:
        owner = self.model_dump(include={"uid", "gid"}, exclude_none=True)
        return {
            "new_owner": NEW_OWNER | owner,
            "access": owner | self.model_dump(include={"mode"}, exclude_none=True),
        }


class NewEntry(AtPath, Access):
    force: bool | None = None


class Entry(BaseModel):
    path: RawText
    type: FileType
    size: Amount
    mode: Amount
    uid: Amount
    gid: Amount
    times: tuple[Moment, Moment, Moment]
    link_to: RawText | None

    def described(self) -> Json:
        times = (datetime.fromtimestamp(min(max(it, 0), LAST_SECOND), UTC).isoformat() for it in self.times)
        return {
            **{name: getattr(self, name) for name in ("path", "size", "mode", "uid", "gid")},
            **dict(zip(("atime", "mtime", "ctime"), times, strict=True)),
            "name": posixpath.basename(self.path) or "/",
            "type": TYPES[self.type],
            **({"target": self.link_to} if self.link_to else {}),
        }


class Call:
    def __init__(self, request: Request, actor: Actor, volume: Volume) -> None:
        self.request, self._actor, self._volume = request, actor, volume

    async def once_there(self, work: Callable[[Sandbox], Awaitable[T]], path: str, audited: str = "") -> T:
        """The sandbox is kept for as long as the request lasts."""
        found = await in_database(volume_access.sandbox_for, self._actor, self._volume)
        when_request_ends(asyncio.create_task(_keep(found.pk)).cancel)
        if audited:
            await in_database(audit_use, self._actor, audited, self._volume, path=path)

        async def checked_work(sandbox: Sandbox) -> T:
            if sandbox.agent_version == FIRST_RELEASE:
                raise Refusal(
                    f"The volume is on node {sandbox.node}, which must be upgraded first.", status=501
                )
            return await work(sandbox)

        try:
            return await availability.once_there(found.pk, patience(), checked_work, may_resume=False)
        except (availability.Displaced, availability.Gone, availability.Paused) as error:
            raise Unavailable(
                f"The files of volume {self._volume} need a small sandbox on its node. {error.message}"
            ) from None

    async def start_on_volume(
        self, operation: str, path: str, audited: str = "", **arguments: Any
    ) -> tuple[Stream, Event]:
        def work(sandbox: Sandbox) -> Awaitable[tuple[Stream, Event]]:
            return guest.start_operation(
                sandbox, operation, top=volume_access.MOUNT_PATH, path=path, **arguments
            )

        return await self.once_there(work, path, audited)

    async def answer_to(self, operation: str, path: str, audited: str = "", **arguments: Any) -> Event:
        stream, answer = await self.start_on_volume(operation, path, audited, **arguments)
        stream.close()
        return answer


async def _keep(sandbox_id: str) -> None:
    while True:
        await asyncio.sleep(volume_access.RENEWAL.total_seconds())
        with contextlib.suppress(*DATABASE_TROUBLE):
            await in_database(volume_access.keep, sandbox_id)


def _entry(event: Event, status: int = 200) -> Response:
    return Response(as_text(guest.checked(Entry, event).described()), status, media_type="application/json")


async def read(call: Call) -> Response:
    path, part = read_query(AtPath, call.request).path, downloads.part_of(call.request)
    return downloads.answer(
        call.request, path, *await call.start_on_volume("read_in_volume", path, "read_file", part=part)
    )


async def write(call: Call) -> Response:
    """The SDK promises to overwrite, so only an explicit `force=false` does not."""
    new = read_query(NewEntry, call.request)
    starting = call.start_on_volume(
        "write_in_volume", new.path, "write_file", replaces=new.force is not False, **new.for_agent()
    )
    (stream, _), chunks = await reading_ahead(call.request.stream(), starting)
    return _entry(await guest.feed(stream, chunks), 201)


async def make_directory(call: Call) -> Response:
    new = read_query(NewEntry, call.request)
    arguments = new.for_agent() | {"parents": bool(new.force)}
    return _entry(
        await call.answer_to("make_directory_in_volume", new.path, "make_directory", **arguments), 201
    )


async def list_directory(call: Call) -> Response:
    query = read_query(Listing, call.request)
    arguments = {"top": volume_access.MOUNT_PATH, "path": query.path, "depth": min(query.depth, DEEPEST)}
    entries = await call.once_there(
        lambda it: guest.collect(it, "list_in_volume", Entry, **arguments), query.path
    )
    text = b",".join(as_text(it.described()) for it in entries)
    return Response(b"[" + text + b"]", media_type="application/json")


async def describe(call: Call) -> Response:
    return _entry(await call.answer_to("stat_in_volume", read_query(AtPath, call.request).path))


async def change(call: Call) -> Response:
    path, access = read_query(AtPath, call.request).path, await read_body(Access, call.request)
    return _entry(await call.answer_to("change_in_volume", path, "change_file", **access.for_agent()))


async def remove(call: Call) -> Response:
    await call.answer_to("remove_in_volume", read_query(AtPath, call.request).path, "remove_file")
    return Response(status_code=204)


METHODS = {
    "GET file": read,
    "HEAD file": read,
    "PUT file": write,
    "GET dir": list_directory,
    "POST dir": make_directory,
    "GET path": describe,
    "PATCH path": change,
    "DELETE path": remove,
}


def _authenticated(request: Request, volume_id: str) -> Call:
    actor = tokens.holder_of(from_header(request.headers.get("authorization", "")) or "", volume_id)
    volume = catalog.find(actor, volume_id)
    assert volume.project
    callers.charge("project", volume.project.pk)
    cut_if_revoked(actor, volume.project, Role.VIEWER if request.method in ("GET", "HEAD") else Role.MEMBER)
    return Call(request, actor, volume)


async def serve(request: Request, path: str) -> Response:
    """The path is what follows `E2B_VOLUME_API_URL`."""
    match path.split("/"):
        case "", "volumecontent", volume_id, what if method := METHODS.get(f"{request.method} {what}"):
            return await method(await in_database(_authenticated, request, volume_id))
    raise NotOffered(f"the volume route {request.method} {path[:200]}")
