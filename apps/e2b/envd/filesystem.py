"""The service `filesystem.Filesystem`."""

import stat
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from apps.common.errors import Conflict
from apps.e2b.describing import Json
from apps.e2b.envd import connect
from apps.e2b.envd.call import Call
from apps.e2b.wire import Wire
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.for_guests.guest import FileEntry, RawText
from cubespec.fields import Text

METADATA = "e2b."  # Under `user.`, as extended attributes.
TYPES = {"file": "FILE_TYPE_FILE", "directory": "FILE_TYPE_DIRECTORY"}
TYPE_BITS = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "link": stat.S_IFLNK}
LAST_SECOND = 253402300799

Path = Annotated[Text, Field(max_length=4096)]


class AtPath(Wire):
    path: Path = ""


class ListDir(AtPath):
    depth: Annotated[int, Field(ge=0)] = 0


class Move(Wire):
    source: Annotated[Path, Field(min_length=1)]
    destination: Annotated[Path, Field(min_length=1)]


class Watch(AtPath):
    recursive: bool = False
    include_entry: bool = False
    allow_network_mounts: bool = False  # They always are.

    def for_agent(self) -> dict[str, Any]:
        return {"path": self.path, "recursive": self.recursive, "describe": self.include_entry}


class OfWatcher(Wire):
    watcher_id: Annotated[str, Field(max_length=100)]


class Change(BaseModel):
    change: Literal["create", "write", "remove", "rename", "chmod"]
    name: RawText
    entry: FileEntry | None


def metadata_of(entry: FileEntry) -> dict[str, str]:
    return {
        name.removeprefix(METADATA): it for name, it in entry.attributes.items() if name.startswith(METADATA)
    }


def _info(entry: FileEntry) -> Json:
    """A link has the type and the path of what it leads to."""
    mode, target = int(entry.mode, 8), entry.target
    modified = datetime.fromtimestamp(min(max(entry.modified, 0), LAST_SECOND), UTC)
    info = {
        **{name: getattr(entry, name) for name in ("name", "path", "owner", "group")},
        "type": TYPES.get(target["type"] if target else entry.type, TYPES["file"]),
        "size": str(entry.size),
        "mode": mode & 0o777,
        "permissions": stat.filemode(mode | TYPE_BITS.get(entry.type, 0)),
        "modifiedTime": modified.isoformat().replace("+00:00", "Z"),
        "metadata": metadata_of(entry),
    }
    return info | (
        {"isSymlink": True, "symlinkTarget": target["path"] if target else entry.link_to}
        if entry.link_to
        else {}
    )


def _change(change: Change) -> Json:
    return {
        "name": change.name,
        "type": f"EVENT_TYPE_{change.change.upper()}",
        "entry": change.entry and _info(change.entry),
    }


async def describe(call: Call, request: AtPath) -> Json:
    return {
        "entry": _info(
            guest.checked(FileEntry, await call.answer_to("stat", path=request.path, follow=False))
        )
    }


async def make_directory(call: Call, request: AtPath) -> Json:
    if (answer := await call.answer_to("make_directory", path=request.path)).get("existed"):
        raise Conflict(f"The folder {request.path} already exists.")
    return {"entry": _info(guest.checked(FileEntry, answer))}


async def move(call: Call, request: Move) -> Json:
    answer = await call.answer_to(
        "move", audited={"path": request.source}, path=request.source, to=request.destination
    )
    return {"entry": _info(guest.checked(FileEntry, answer))}


async def remove(call: Call, request: AtPath) -> Json:
    await call.answer_to("remove", audited={"path": request.path}, path=request.path)
    return {}


async def list_directory(call: Call, request: ListDir) -> Json:
    entries = await call.collect(
        "list_directory", FileEntry, path=request.path, depth=min(request.depth or 1, 200)
    )
    return {"entries": list(map(_info, entries))}


async def watch(call: Call, request: Watch) -> AsyncGenerator[Json]:
    stream, _ = await call.start_when_running("watch", **request.for_agent())
    yield {"start": {}}
    async for _, event in availability.follow(
        call.sandbox_id, stream, "watch", user=call.user, **request.for_agent()
    ):
        yield {"filesystem": _change(guest.checked(Change, event))}


async def create_watcher(call: Call, request: Watch) -> Json:
    return {
        "watcherId": str((await call.answer_to("create_watcher", **request.for_agent())).get("watcher"))[:100]
    }


async def poll_watcher(call: Call, request: OfWatcher) -> Json:
    return {
        "events": list(map(_change, await call.collect("poll_watcher", Change, watcher=request.watcher_id)))
    }


async def remove_watcher(call: Call, request: OfWatcher) -> Json:
    await call.answer_to("remove_watcher", watcher=request.watcher_id)
    return {}


METHODS = {
    "Stat": connect.unary(AtPath, describe),
    "MakeDir": connect.unary(AtPath, make_directory),
    "Move": connect.unary(Move, move),
    "Remove": connect.unary(AtPath, remove),
    "ListDir": connect.unary(ListDir, list_directory),
    "WatchDir": connect.streaming(Watch, watch, {"keepalive": {}}),
    "CreateWatcher": connect.unary(Watch, create_watcher),
    "GetWatcherEvents": connect.unary(OfWatcher, poll_watcher),
    "RemoveWatcher": connect.unary(OfWatcher, remove_watcher),
}
