"""What a build's step has changed in the root, as a layer for a new image."""

import asyncio
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from cubenode.guest import engines, identity, logins, modules, trees
from cubenode.guest.boot import Disk
from cubenode.guest.entries import USER_ATTRIBUTES, extended_attributes, file_type
from cubespec.streams import CHUNK, Event, Kind, Stream

# The agent writes these anew in every sandbox.
PER_SANDBOX = ("/etc/hostname", "/etc/machine-id", "/etc/resolv.conf", *logins.FILES)
# Such a folder hides the image's of its name, or stands for another of the image's.
REPLACING = ("trusted.overlay.opaque", "trusted.overlay.redirect")
CLOCK_TICK_SECONDS = 0.02  # Two changes within one tick of the kernel's clock have the same time.


class Found(NamedTuple):
    source: str  # Where to read it.
    replaces: bool  # Whether it hides what the image has there.
    inode: tuple[int, int]
    version: object


def _walk(disk: Disk) -> Iterator[tuple[str, str, bool]]:
    """Each path that differs from the image, its source, and whether it replaces. Parents are first."""
    waiting = [("/", f"{disk.path}/upper")]
    left_out = {*PER_SANDBOX, *disk.engine_folders, os.path.realpath(modules.folder())}
    while waiting:
        folder, source = waiting.pop()
        for entry in os.scandir(source):
            path, is_folder = os.path.join(folder, entry.name), entry.is_dir(follow_symlinks=False)
            replaces = is_folder and bool(extended_attributes(entry.path, *REPLACING))
            if path in left_out:
                continue
            yield path, entry.path, replaces
            if is_folder and not os.path.ismount(path):  # Such as /proc, which an image may lack.
                waiting.append((path, path if replaces else entry.path))
    for folder in disk.engine_folders:
        yield from ((path, path, False) for path in trees.walk(folder))


def _survey(disk: Disk) -> dict[str, Found]:
    found = {}
    for path, source, replaces in _walk(disk):
        status = os.lstat(source)
        # The agent rewrites this file before and after every step.
        version = identity.read_hosts() if path == identity.HOSTS else status.st_ctime_ns
        found[path] = Found(source, replaces, (status.st_dev, status.st_ino), version)
    return found


def _engine_marks(source: str, status: os.stat_result) -> dict[str, bytes]:
    if stat.S_ISCHR(status.st_mode) and not status.st_rdev:
        return {engines.WHITEOUT: b"y"}
    return {engines.OPAQUE: b"y"} if extended_attributes(source, engines.OVERLAY_OPAQUE) else {}


class Exporter:
    """Each export holds what has changed since the one before, or since `mark`."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._known: dict[str, Found] = {}

    async def mark(self) -> None:
        self._known = _survey(self._disk)
        await asyncio.sleep(CLOCK_TICK_SECONDS)

    async def export(self, stream: Stream) -> None:
        await stream.send_event("opened")
        before = self._known
        await self.mark()
        # First, while their parents are still what they were.
        for path in before.keys() - self._known.keys():
            if (parent := os.path.dirname(path)) in self._known or parent not in before:
                await stream.send_event("removed", path=path)
        first_names: dict[tuple[int, int], str] = {}
        emptied = set()
        for path, now in self._known.items():
            earlier = before.get(path)
            replaces = now.replaces and not (earlier and earlier.replaces and earlier.inode == now.inode)
            if replaces or os.path.dirname(path) in emptied:
                emptied.add(path)
            if path in emptied or now != earlier:
                await self._send(stream, path, now._replace(replaces=replaces), first_names)
        await stream.send_event("done")

    async def _send(
        self, stream: Stream, path: str, found: Found, first_names: dict[tuple[int, int], str]
    ) -> None:
        status = os.lstat(source := found.source)
        attributes = extended_attributes(source, USER_ATTRIBUTES, "security.capability")
        if path.startswith(tuple(f"{folder}/" for folder in self._disk.engine_folders)):
            attributes |= _engine_marks(source, status)
        entry: Event = {
            "path": path,
            # `other` is the overlay's mark of a removal, or of no use in an image.
            "type": "file" if engines.WHITEOUT in attributes else file_type(status),
            "mode": stat.S_IMODE(status.st_mode),
            "uid": status.st_uid,
            "gid": status.st_gid,
            "modified": int(status.st_mtime),
            "replaces": found.replaces,
            "attributes": {name: value.hex() for name, value in attributes.items()},
        }
        if entry["type"] == "link":
            entry["link_to"] = os.readlink(source)
        elif entry["type"] == "file" and status.st_nlink > 1:
            first = first_names.setdefault(found.inode, path)
            entry |= {} if first == path else {"type": "hard_link", "link_to": first}
        await stream.send_event("item", **entry)
        if entry["type"] == "file" and status.st_size:
            with open(source, "rb", buffering=0) as file:
                while data := file.read(CHUNK):
                    await stream.send(Kind.OUTPUT, data)
