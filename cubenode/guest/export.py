"""All that a sandbox has changed in its root, as one layer for a new image."""

import os
import stat
from collections.abc import Iterator

from cubenode.guest import engines, logins, modules, trees
from cubenode.guest.boot import Disk
from cubenode.guest.entries import USER_ATTRIBUTES, extended_attributes, file_type
from cubespec.streams import CHUNK, Event, Kind, Stream

# The agent writes these anew in every sandbox.
PER_SANDBOX = ("/etc/hostname", "/etc/machine-id", "/etc/resolv.conf", *logins.FILES)
# Such a folder hides the image's of its name, or stands for another of the image's.
REPLACING = ("trusted.overlay.opaque", "trusted.overlay.redirect")


def _changes(disk: Disk) -> Iterator[tuple[str, str, bool]]:
    """Each path, where to read it, and whether it replaces what the image has there. Parents are first."""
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
            if is_folder:
                waiting.append((path, path if replaces else entry.path))
    for folder, is_in_image in disk.engine_folders.items():
        if is_in_image or os.listdir(folder):
            yield from ((path, path, path == folder) for path in trees.walk(folder))


def _engine_marks(source: str, status: os.stat_result) -> dict[str, bytes]:
    if stat.S_ISCHR(status.st_mode) and not status.st_rdev:
        return {engines.WHITEOUT: b"y"}
    return {engines.OPAQUE: b"y"} if extended_attributes(source, engines.OVERLAY_OPAQUE) else {}


async def export_changes(disk: Disk, stream: Stream) -> None:
    first_names: dict[tuple[int, int], str] = {}
    engine_folders = tuple(f"{folder}/" for folder in disk.engine_folders)
    await stream.send_event("opened")
    for path, source, replaces in _changes(disk):
        status = os.lstat(source)
        attributes = extended_attributes(source, USER_ATTRIBUTES, "security.capability")
        attributes |= _engine_marks(source, status) if path.startswith(engine_folders) else {}
        entry: Event = {
            "path": path,
            # `other` is the overlay's mark of a removal, or of no use in an image.
            "type": "file" if engines.WHITEOUT in attributes else file_type(status),
            "mode": stat.S_IMODE(status.st_mode),
            "uid": status.st_uid,
            "gid": status.st_gid,
            "modified": int(status.st_mtime),
            "replaces": replaces,
            "attributes": {name: value.hex() for name, value in attributes.items()},
        }
        if entry["type"] == "link":
            entry["link_to"] = os.readlink(source)
        elif entry["type"] == "file" and status.st_nlink > 1:
            first = first_names.setdefault((status.st_dev, status.st_ino), path)
            entry |= {} if first == path else {"type": "hard_link", "link_to": first}
        await stream.send_event("item", **entry)
        if entry["type"] == "file" and status.st_size:
            with open(source, "rb", buffering=0) as file:
                while data := file.read(CHUNK):
                    await stream.send(Kind.OUTPUT, data)
    await stream.send_event("done")
