"""Files of a volume, for callers who have no sandbox. Paths count from the volume's top, and stay in it."""

import asyncio
import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from cubenode.guest import trees
from cubenode.guest.entries import file_type
from cubenode.guest.files import DRAFT, ERROR_CODES, Files
from cubespec.streams import Event, Kind, Stream, StreamError

CODES = ERROR_CODES | {errno.EEXIST: "exists"}


class VolumeFiles:
    def __init__(self, files: Files) -> None:
        self._files = files

    async def read(self, request: Event, stream: Stream) -> None:
        with _located(request) as path:
            _require_file(os.stat(path))
        await self._files.read(request | {"path": path}, stream)

    async def write(self, request: Event, stream: Stream) -> None:
        """In one step. A file that is replaced keeps its owner and mode, unless others are given."""
        with _located(request) as path:
            kept = {"mode": 0o644, **request["new_owner"]}
            with contextlib.suppress(FileNotFoundError):
                _require_file(old := os.stat(path))
                if not request["replaces"]:
                    raise _error(errno.EEXIST)
                kept = {"uid": old.st_uid, "gid": old.st_gid, "mode": stat.S_IMODE(old.st_mode)}
            _make_folders(folder := os.path.dirname(path), request)
            draft = os.path.join(folder, DRAFT + os.urandom(8).hex())
            try:
                with open(draft, "xb") as file:
                    await stream.send_event("opened")
                    while (message := await stream.receive())[0] is Kind.INPUT:
                        file.write(message[1])
                _set_access(draft, kept | request["access"])
                # Of two writers that must not replace a file, a link lets only one through.
                (os.replace if request["replaces"] else os.link)(draft, path)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)
            await stream.send_event("done", **_describe(path, request["path"]))

    async def make_directory(self, request: Event, stream: Stream) -> None:
        with _located(request) as path:
            if request["parents"]:
                _make_folders(os.path.dirname(path), request)
            try:
                os.mkdir(path, 0o755)
                _set_access(path, request["new_owner"] | request["access"])
            except FileExistsError:
                if not (request["parents"] and os.path.isdir(path)):
                    raise
            await stream.send_event("done", **_describe(path, request["path"]))

    async def stat(self, request: Event, stream: Stream) -> None:
        with _located(request, follows=False) as path:
            await stream.send_event("done", **_describe(path, request["path"]))

    async def change(self, request: Event, stream: Stream) -> None:
        with _located(request) as path:
            _set_access(path, request["access"])
            await stream.send_event("done", **_describe(path, request["path"]))

    async def list_directory(self, request: Event, stream: Stream) -> None:
        async def send(folder: str, shown: str, depth: int) -> None:
            for name in sorted(os.listdir(folder)):
                with contextlib.suppress(FileNotFoundError):
                    entry = _describe(path := os.path.join(folder, name), os.path.join(shown, name))
                    await stream.send_event("item", **entry)
                    if entry["type"] == "directory" and depth > 1:
                        await send(path, entry["path"], depth - 1)

        with _located(request) as top:
            await send(top, request["path"], request["depth"])
        await stream.send_event("done")

    async def remove(self, request: Event, stream: Stream) -> None:
        with _located(request, follows=False) as path:
            if path == request["top"]:
                raise OSError(errno.EINVAL, "The top folder cannot be removed")
            os.lstat(path)
            await asyncio.to_thread(trees.remove, path)
        await stream.send_event("done")


@contextlib.contextmanager
def _located(request: Event, *, follows: bool = True) -> Iterator[str]:
    """What was written through a link that leads out would be lost with this sandbox."""
    top = request["top"]
    try:
        folder, name = os.path.split(os.path.normpath(top + request["path"]))
        path = os.path.join(os.path.realpath(folder), name)
        path = os.path.realpath(path) if follows else path
        if not f"{path}/".startswith(f"{top}/"):
            raise OSError(errno.EINVAL, "A link leads out of the volume")
        yield path
    except OSError as error:
        raise StreamError(
            CODES.get(error.errno or 0, "invalid"), f"{request['path']}: {error.strerror}"
        ) from None


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _require_file(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def _make_folders(path: str, request: Event) -> None:
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path), request)
        with contextlib.suppress(FileExistsError):  # Another call may have just made it.
            os.mkdir(path, 0o755)
            _set_access(path, request["new_owner"])


def _set_access(path: str, access: Event) -> None:
    if "uid" in access or "gid" in access:
        os.chown(path, access.get("uid", -1), access.get("gid", -1))
    if "mode" in access:
        os.chmod(path, access["mode"])


def _describe(path: str, shown: str) -> Event:
    status = os.lstat(path)
    return {
        "path": shown,
        "type": file_type(status),
        "size": status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "uid": status.st_uid,
        "gid": status.st_gid,
        "times": [status.st_atime, status.st_mtime, status.st_ctime],
        "link_to": os.readlink(path) if stat.S_ISLNK(status.st_mode) else None,
    }
