"""The agent's operations on files. They act as root; what they create belongs to the request's user."""

import asyncio
import contextlib
import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator

from cubenode.guest import trees
from cubenode.guest.entries import USER_ATTRIBUTES, describe
from cubenode.guest.processes import Defaults
from cubenode.guest.users import Names, User
from cubespec.streams import CHUNK, Event, Kind, Stream, StreamError

ERROR_CODES = {errno.ENOENT: "not_found", errno.ENOSPC: "disk_full", errno.EDQUOT: "disk_full"}
DRAFT = ".upload-"
DRAFT_OF_NEW = f"{DRAFT}new-"


class Files:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults

    @contextlib.contextmanager
    def target(self, request: Event) -> Iterator[tuple[str, User]]:
        user = self._defaults.account(request)
        path = self._defaults.resolve(request["path"], user)
        try:
            yield path, user
        except OSError as error:
            code = ERROR_CODES.get(error.errno or 0, "invalid")
            raise StreamError(code, f"{path}: {error.strerror}") from None

    async def read(self, request: Event, stream: Stream) -> None:
        """To its end. With `part`, even an empty one, it says first how much it will send, if it can tell."""
        with self.target(request) as (path, _):
            require_regular(os.stat(path))
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                # The sizes in /proc and /sys are made up, and those file systems have no blocks.
                is_measured = "part" in request and os.fstatvfs(file.fileno()).f_blocks
                extent = _extent(status, request["part"]) if is_measured else {}
                await stream.send_event("opened", size=status.st_size, **extent)
                if extent.get("offset"):
                    file.seek(extent["offset"])
                left = extent.get("length", sys.maxsize)
                while data := file.read(min(CHUNK, left)):
                    left -= len(data)
                    await stream.send(Kind.OUTPUT, data)
        await stream.send_event("done")

    async def write(self, request: Event, stream: Stream) -> None:
        """Replace a file in one step, so that a broken upload leaves the old one whole."""
        with self.target(request) as (given, user):
            if given.endswith("/"):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            path = os.path.realpath(given)
            owner, mode = (user.uid, user.gid), 0o644
            with contextlib.suppress(FileNotFoundError):
                require_regular(old := os.stat(path))
                owner, mode = (old.st_uid, old.st_gid), stat.S_IMODE(old.st_mode)
            with staged(path, user) as draft, open(draft, "xb") as file:
                await stream.send_event("opened")
                while (message := await stream.receive())[0] is Kind.INPUT:
                    file.write(message[1])
                file.flush()
                for name, value in request.get("attributes", {}).items():
                    os.setxattr(file.fileno(), USER_ATTRIBUTES + name, value.encode())
                os.fchown(file.fileno(), *owner)
                os.fchmod(file.fileno(), request.get("mode", mode))
                _set_time(draft, request)
            await stream.send_event("done", **describe(path))

    async def link(self, request: Event, stream: Stream) -> None:
        with self.target(request) as (path, user):
            with staged(path, user) as draft:
                os.symlink(request["link_to"], draft)
                os.lchown(draft, user.uid, user.gid)
                _set_time(draft, request)
            await stream.send_event("done", **describe(path))

    async def make_directory(self, request: Event, stream: Stream) -> None:
        with self.target(request) as (path, user):
            existed = os.path.isdir(path := os.path.realpath(path))
            make_folders(path, user)
            if "mode" in request and not existed:
                os.chmod(path, request["mode"])
            _set_time(path, request)
            await stream.send_event("done", existed=existed, **describe(path))

    async def stat(self, request: Event, stream: Stream) -> None:
        with self.target(request) as (path, _):
            if request.get("follow", True):
                os.stat(path)
                path = os.path.realpath(path)
            await stream.send_event("done", **describe(_tidy(path)))

    async def list_directory(self, request: Event, stream: Stream) -> None:
        """Each folder is followed by what it holds, down to `depth`. Links are not followed."""
        names = Names()

        async def send(folder: str, depth: int) -> None:
            for path in (os.path.join(folder, name) for name in sorted(os.listdir(folder))):
                with contextlib.suppress(FileNotFoundError):
                    await stream.send_event("item", **(entry := describe(path, names)))
                    if entry["type"] == "directory" and depth > 1:
                        await send(path, depth - 1)

        with self.target(request) as (path, _):
            await send(_tidy(path), request.get("depth", 1))
        await stream.send_event("done")

    async def move(self, request: Event, stream: Stream) -> None:
        with self.target(request) as (path, user):
            os.lstat(path)
            destination = _tidy(self._defaults.resolve(request["to"], user))
            make_folders(os.path.realpath(os.path.dirname(destination)), user)
            try:
                os.rename(path, destination)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                await asyncio.to_thread(_move_by_copying, _tidy(path), destination)
            await stream.send_event("done", **describe(destination))

    async def remove(self, request: Event, stream: Stream) -> None:
        """A folder goes with all that it holds. What is not there is no error."""
        with self.target(request) as (given, _), contextlib.suppress(FileNotFoundError):
            if not request["path"] or os.path.basename(given.rstrip("/")) in ("", ".", ".."):
                raise OSError(errno.EINVAL, "Name what is to be removed")
            await asyncio.to_thread(trees.remove, _tidy(given))
        await stream.send_event("done")


def _extent(status: os.stat_result, part: Event) -> Event:
    """A part of another version than the caller has would garble their copy, so then they get it all."""
    version = f"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"
    is_part = "bounds" in part and part["of_version"] in (None, version)
    wanted = range(status.st_size)[slice(*part["bounds"]) if is_part else slice(None)]
    return {"offset": wanted.start, "length": len(wanted), "is_part": is_part, "version": version}


def _tidy(path: str) -> str:
    """Only the kernel knows where `..` after a link leads."""
    return os.path.realpath(path) if ".." in path.split("/") else os.path.normpath(path)


def _set_time(path: str, request: Event) -> None:
    if (modified := request.get("modified")) is not None:
        os.utime(path, (modified, modified), follow_symlinks=False)


def _move_by_copying(source: str, destination: str) -> None:
    """The source goes only once the copy is whole and in its place."""
    if os.path.ismount(source):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
    if os.statvfs(os.path.dirname(source)).f_flag & os.ST_RDONLY:
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
    if os.path.realpath(os.path.dirname(destination)).startswith(f"{source}/"):
        raise OSError(errno.EINVAL, "A folder cannot be moved into itself")
    draft = draft_for(destination)
    try:
        trees.copy(source, draft)
        put_in_place(draft, destination)
    finally:
        trees.remove(draft)
    trees.remove(source)


def require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):  # A pipe or a device could block the agent for ever.
        raise OSError(errno.EINVAL, "Not a regular file")


def make_folders(path: str, user: User) -> None:
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path), user)
        os.mkdir(path, 0o755)
        os.chown(path, user.uid, user.gid)


def draft_for(path: str) -> str:
    name = (DRAFT if os.path.lexists(path) else DRAFT_OF_NEW) + os.urandom(8).hex()
    return os.path.join(os.path.realpath(os.path.dirname(path)), name)


def put_in_place(draft: str, path: str) -> None:
    try:
        os.replace(draft, path)
    except OSError as error:
        if error.errno != errno.EBUSY or not os.path.isfile(draft):
            raise
        shutil.copyfile(draft, path)  # A file that is mounted by itself cannot be replaced.


@contextlib.contextmanager
def staged(path: str, user: User) -> Iterator[str]:
    make_folders(os.path.realpath(os.path.dirname(path)), user)
    draft = draft_for(path)
    try:
        yield draft
        put_in_place(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
