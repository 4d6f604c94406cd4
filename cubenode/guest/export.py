"""All that a sandbox has changed in its root, as one layer for a new image."""

import os
import stat
from collections.abc import Iterator

from cubenode.guest.entries import USER_ATTRIBUTES, extended_attributes, file_type
from cubespec.streams import CHUNK, Event, Kind, Stream

# The agent writes these anew in every sandbox.
PER_SANDBOX = ("/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf")
# Such a folder hides the image's of its name, or stands for another of the image's.
REPLACING = ("trusted.overlay.opaque", "trusted.overlay.redirect")


def _changes(upper: str) -> Iterator[tuple[str, str, bool]]:
    """Each path, where to read it, and whether it replaces what the image has there. Parents are first."""
    waiting = [("/", upper)]
    while waiting:
        folder, source = waiting.pop()
        for entry in os.scandir(source):
            path, is_folder = os.path.join(folder, entry.name), entry.is_dir(follow_symlinks=False)
            replaces = is_folder and bool(extended_attributes(entry.path, *REPLACING))
            if path not in PER_SANDBOX:
                yield path, entry.path, replaces
            if is_folder:
                waiting.append((path, path if replaces else entry.path))


async def export_changes(disk: int, stream: Stream) -> None:
    first_names: dict[tuple[int, int], str] = {}
    await stream.send_event("opened")
    for path, source, replaces in _changes(f"/proc/self/fd/{disk}/upper"):
        status = os.lstat(source)
        attributes = extended_attributes(source, USER_ATTRIBUTES, "security.capability")
        entry: Event = {
            "path": path,
            "type": file_type(
                status
            ),  # `other` is the overlay's mark of a removal, or of no use in an image.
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
