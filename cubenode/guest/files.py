"""The agent's operations on files. They act as root; what they create belongs to the request's user."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from cubenode.guest.processes import Defaults
from cubenode.guest.users import User
from cubespec.streams import CHUNK, Event, Kind, Stream, StreamError

ERROR_CODES = {errno.ENOENT: "not_found", errno.ENOSPC: "disk_full"}
FILE_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}


class Files:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults

    @contextlib.contextmanager
    def _target(self, request: Event) -> Iterator[tuple[str, User]]:
        user = self._defaults.account(request)
        path = self._defaults.resolve(request["path"], user)
        try:
            yield path, user
        except OSError as error:
            code = ERROR_CODES.get(error.errno or 0, "invalid")
            raise StreamError(code, f"{path}: {error.strerror}") from None

    async def read(self, request: Event, stream: Stream) -> None:
        with self._target(request) as (path, _):
            _require_regular(os.stat(path))
            with open(path, "rb", buffering=0) as file:
                await stream.send_event("opened")
                while data := file.read(CHUNK):
                    await stream.send(Kind.OUTPUT, data)
        await stream.send_event("done")

    async def write(self, request: Event, stream: Stream) -> None:
        """Replace a file in one step, so that a broken upload leaves the old one whole."""
        with self._target(request) as (given, user):
            if given.endswith("/"):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            path = os.path.realpath(given)
            owner, mode = (user.uid, user.gid), 0o644
            with contextlib.suppress(FileNotFoundError):
                _require_regular(old := os.stat(path))
                owner, mode = (old.st_uid, old.st_gid), stat.S_IMODE(old.st_mode)
            with _staged(path, user) as draft, open(draft, "xb") as file:
                await stream.send_event("opened")
                while (message := await stream.receive())[0] is Kind.INPUT:
                    file.write(message[1])
                file.flush()
                os.fchown(file.fileno(), *owner)
                os.fchmod(file.fileno(), request.get("mode", mode))
            await stream.send_event("done", **_describe(path))

    async def link(self, request: Event, stream: Stream) -> None:
        with self._target(request) as (path, user):
            with _staged(path, user) as draft:
                os.symlink(request["link_to"], draft)
                os.lchown(draft, user.uid, user.gid)
            await stream.send_event("done", **_describe(path))

    async def make_directory(self, request: Event, stream: Stream) -> None:
        with self._target(request) as (path, user):
            _make_folders(os.path.realpath(path), user)
            await stream.send_event("done", **_describe(os.path.realpath(path)))

    async def stat(self, request: Event, stream: Stream) -> None:
        with self._target(request) as (path, _):
            os.stat(path)
            await stream.send_event("done", **_describe(os.path.realpath(path)))

    async def list_directory(self, request: Event, stream: Stream) -> None:
        with self._target(request) as (path, _):
            for name in sorted(os.listdir(path)):
                with contextlib.suppress(FileNotFoundError):
                    await stream.send_event("item", **_describe(os.path.join(path, name)))
        await stream.send_event("done")


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):  # A pipe or a device could block the agent for ever.
        raise OSError(errno.EINVAL, "Not a regular file")


def _make_folders(path: str, user: User) -> None:
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path), user)
        os.mkdir(path, 0o755)
        os.chown(path, user.uid, user.gid)


@contextlib.contextmanager
def _staged(path: str, user: User) -> Iterator[str]:
    folder = os.path.realpath(os.path.dirname(path))
    _make_folders(folder, user)
    draft = os.path.join(folder, f".upload-{os.urandom(8).hex()}")
    try:
        yield draft
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _describe(path: str) -> Event:
    status = os.lstat(path)
    return {
        "name": os.path.basename(path),
        "path": path,
        "type": FILE_TYPES.get(stat.S_IFMT(status.st_mode), "other"),
        "size": status.st_size,
        "mode": f"{stat.S_IMODE(status.st_mode):04o}",
        "modified": status.st_mtime,
        "link_to": os.readlink(path) if stat.S_ISLNK(status.st_mode) else None,
    }
