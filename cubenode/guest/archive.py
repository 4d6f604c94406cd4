"""A folder as a stream of bytes, from one agent to the next.

Unlike BusyBox's tar, it keeps holes, extended attributes and the owners of links. After the header, each
record is an entry in JSON, or a piece of the last entry's contents with its offset.
"""

import contextlib
import errno
import json
import os
import stat
import struct
from collections.abc import Iterator

from cubenode.guest import trees
from cubenode.guest.entries import extended_attributes
from cubespec.streams import CHUNK, Event

HEADER = b"cubeweb folder 1\n"
RECORD = struct.Struct("!qI")  # An offset and a length.
ENTRY = -1  # In place of an offset.


def pack(top: str) -> Iterator[bytes]:
    yield HEADER
    first_names: dict[int, str] = {}
    for path in trees.walk(top):
        status, name = os.lstat(path), os.path.relpath(path, top)
        entry: Event = {
            "name": name,
            "status": [status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, status.st_rdev],
            "size": status.st_size,
            "attributes": {key: value.hex() for key, value in extended_attributes(path, "").items()},
        }
        if status.st_nlink > 1 and first_names.setdefault(status.st_ino, name) != name:
            entry["same_as"] = first_names[status.st_ino]
        elif stat.S_ISLNK(status.st_mode):
            entry["link_to"] = os.readlink(path)
        yield _record(ENTRY, json.dumps(entry).encode())
        if stat.S_ISREG(status.st_mode) and "same_as" not in entry:
            yield from _pieces(path, status.st_size)


def _record(offset: int, data: bytes) -> bytes:
    return RECORD.pack(offset, len(data)) + data


def _pieces(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        offset = 0
        while offset < size:
            try:
                offset = file.seek(offset, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # The rest is a hole.
                    return
                raise
            yield _record(offset, data := file.read(CHUNK))
            offset += len(data) or size


class Unpacker:
    """Into an empty folder."""

    def __init__(self, top: str) -> None:
        self._top, self._unread, self._has_begun = top, bytearray(), False
        self._entries: list[tuple[str, Event]] = []

    def feed(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        if not self._has_begun and len(unread) >= len(HEADER):
            if not unread.startswith(HEADER):
                raise OSError(errno.EINVAL, "The copy has a format that this agent does not know")
            del unread[: len(HEADER)]
            self._has_begun = True
        while self._has_begun and len(unread) >= RECORD.size:
            offset, length = RECORD.unpack_from(unread)
            if len(unread) < (end := RECORD.size + length):
                return
            if offset == ENTRY:
                self._create(json.loads(unread[RECORD.size : end]))
            else:
                with open(self._entries[-1][0], "r+b") as file:
                    file.seek(offset)
                    file.write(unread[RECORD.size : end])
            del unread[:end]

    def _create(self, entry: Event) -> None:
        path, (mode, *_, device) = os.path.join(self._top, entry["name"]), entry["status"]
        if "same_as" in entry:
            os.link(os.path.join(self._top, entry["same_as"]), path, follow_symlinks=False)
        elif stat.S_ISDIR(mode):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path, 0o700)
        elif stat.S_ISLNK(mode):
            os.symlink(entry["link_to"], path)
        else:
            os.mknod(path, stat.S_IFMT(mode) | 0o600, device)
            if stat.S_ISREG(mode):
                os.truncate(path, entry["size"])
        self._entries.append((path, entry))

    def finish(self) -> None:
        """Times and modes come last, since filling a file or a folder changes them."""
        if self._unread or not self._has_begun:
            raise OSError(errno.EINVAL, "The copy is cut short")
        for path, entry in reversed(self._entries):
            mode, uid, gid, modified, _ = entry["status"]
            os.lchown(path, uid, gid)
            for name, value in entry["attributes"].items():
                os.setxattr(path, name, bytes.fromhex(value), follow_symlinks=False)
            if not stat.S_ISLNK(mode):
                os.chmod(path, stat.S_IMODE(mode))
            os.utime(path, ns=(modified, modified), follow_symlinks=False)
