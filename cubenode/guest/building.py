"""The agent's operations for a build, whose steps run one after the other in one sandbox."""

import contextlib
import os
import socket
import stat
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from cubenode.guest import export, identity, linux, trees
from cubenode.guest.boot import Disk
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event


class Building:
    def __init__(self, disk: Disk, kill_all: Callable[[], Awaitable[None]]) -> None:
        self._disk, self._kill_all = disk, kill_all
        self._exporter = export.Exporter(disk)
        self._mounts = contextlib.ExitStack()

    @contextlib.contextmanager
    def _without_own_name(self) -> Iterator[None]:
        identity.rename_host(name := socket.gethostname(), "")
        try:
            yield
        finally:
            identity.rename_host("", name)

    async def export_changes(self, request: Event, stream: Stream) -> None:
        """Ends a step: nothing that it started or mounted outlives it."""
        await self._kill_all()
        self._mounts.close()
        with self._without_own_name():
            await self._exporter.export(stream)

    async def import_changes(self, request: Event, stream: Stream) -> None:
        """Takes what the builder has done to the root meanwhile. The next export leaves that out."""
        await stream.send_event("opened")
        with self._without_own_name():
            await _receive(stream, "")
            await self._exporter.mark()
        await stream.send_event("done")

    async def mount_for_step(self, request: Event, stream: Stream) -> None:
        """Mounts a file or folder of the disk until the step ends. It is filled first, unless it is kept."""
        await stream.send_event("opened")
        os.makedirs(folder := f"{self._disk.path}/scratch", exist_ok=True)
        source, target = f"{folder}/{request['name']}", request["path"]
        await _receive(stream, source)
        if not request["is_kept"]:
            self._mounts.callback(trees.remove, source)
        try:
            self._make_mount_point(os.path.realpath(target), is_folder=os.path.isdir(source))
            linux.mount(source, target, flags=linux.MS_BIND)
        except OSError as error:
            raise StreamError("cannot_mount", f"Cannot mount on {target}: {error.strerror}") from None
        self._mounts.callback(_quietly, linux.detach, target)
        await stream.send_event("done")

    def _make_mount_point(self, path: str, *, is_folder: bool) -> None:
        if not os.path.exists(path):
            self._make_mount_point(os.path.dirname(path), is_folder=True)
            Path(path).mkdir() if is_folder else Path(path).touch()
            self._mounts.callback(_quietly, os.rmdir if is_folder else os.unlink, path)


def _quietly(undo: Callable[[str], None], path: str) -> None:
    """The step may have undone it already, or put something of its own there."""
    with contextlib.suppress(OSError):
        undo(path)


async def _receive(stream: Stream, top: str) -> None:
    """Entries as an export has them, each folder before what it holds."""
    made: list[tuple[str, Event]] = []
    while True:
        kind, payload = await stream.receive()
        if kind is Kind.INPUT:
            if made[-1][0] not in export.PER_SANDBOX:
                with open(made[-1][0], "ab") as file:
                    file.write(payload)
        elif (entry := decode_event(payload))["event"] == "end_input":
            break
        else:
            made.append((path := top + entry["path"].rstrip("/"), entry))
            if path not in export.PER_SANDBOX:
                _create(path, entry, top)
    for path, entry in reversed(made):  # Last, since filling a file or a folder changes its time.
        if entry["type"] != "other" and path not in export.PER_SANDBOX:
            os.lchown(path, entry["uid"], entry["gid"])
            for name, value in entry["attributes"].items():
                os.setxattr(path, name, bytes.fromhex(value), follow_symlinks=False)
            if entry["type"] != "link":
                os.chmod(path, entry["mode"])
            os.utime(path, (entry["modified"], entry["modified"]), follow_symlinks=False)


def _create(path: str, entry: Event, top: str) -> None:
    if entry["type"] == "directory" and os.path.isdir(path) and not os.path.islink(path):
        return
    trees.remove(path)
    if entry["type"] == "directory":
        os.mkdir(path)
    elif entry["type"] == "link":
        os.symlink(entry["link_to"], path)
    elif entry["type"] == "hard_link":
        os.link(top + entry["link_to"], path, follow_symlinks=False)
    elif entry["type"] != "other":
        os.mknod(path, stat.S_IFIFO if entry["type"] == "pipe" else stat.S_IFREG)
