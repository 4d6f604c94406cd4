"""What the agent says about a file."""

import contextlib
import os
import stat

from cubenode.guest.users import Names
from cubespec.streams import Event

FILE_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
USER_ATTRIBUTES = "user."


def file_type(status: os.stat_result) -> str:
    return FILE_TYPES.get(stat.S_IFMT(status.st_mode), "other")


def extended_attributes(path: str, *prefixes: str) -> dict[str, bytes]:
    with contextlib.suppress(OSError):
        names = [name for name in os.listxattr(path, follow_symlinks=False) if name.startswith(prefixes)]
        return {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
    return {}


def describe(path: str, names: Names | None = None) -> Event:
    status, names = os.lstat(path), names or Names()
    entry: Event = {
        "name": os.path.basename(path),
        "path": path,
        "type": file_type(status),
        "size": status.st_size,
        "mode": f"{stat.S_IMODE(status.st_mode):04o}",
        "modified": status.st_mtime,
        "owner": names.user(status.st_uid),
        "group": names.group(status.st_gid),
        "link_to": None,
        "target": None,
        "attributes": {
            name.removeprefix(USER_ATTRIBUTES): value.decode(errors="replace")
            for name, value in extended_attributes(path, USER_ATTRIBUTES).items()
        },
    }
    if entry["type"] == "link":
        entry["link_to"] = os.readlink(path)
        with contextlib.suppress(OSError):
            entry["target"] = {"type": file_type(os.stat(path)), "path": os.path.realpath(path)}
    return entry
