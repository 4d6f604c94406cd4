"""A folder as one stream of records, for `cubeweb cp`. The guest's agent carries this module too.

Each entry is followed by what it holds: a folder by entries one deeper, and a file by its data. Reading a tar
archive would take the agent several times as long under emulation.
"""

import os
import stat
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cubespec.streams import CHUNK

HEADER = struct.Struct("!BBHdI")
FOLDER, FILE, LINK, OTHER, DATA, FAILURE, CUT, END = range(8)  # CUT is a failure within a file.
MAX_DEPTH = 200


class Record(NamedTuple):
    kind: int
    depth: int = 0
    mode: int = 0
    modified: float = 0
    content: bytes = b""  # A name, with a link's target after a NUL. Or data, or a path and why it failed.

    def packed(self) -> bytes:
        return HEADER.pack(self.kind, self.depth, self.mode, self.modified, len(self.content)) + self.content


def _record(kind: int, depth: int = 0, content: bytes = b"", status: os.stat_result | None = None) -> bytes:
    mode, modified = (status.st_mode & 0o7777, status.st_mtime) if status else (0, 0)
    return HEADER.pack(kind, depth, mode, modified, len(content)) + content


def _records_of(path: bytes, name: bytes, depth: int) -> Iterator[bytes]:
    failure = FAILURE
    try:
        status = os.lstat(path) if depth else os.stat(path)
        if stat.S_ISREG(status.st_mode):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                yield _record(FILE, depth, name, status)
                failure = CUT
                while data := os.read(descriptor, CHUNK):
                    yield _record(DATA, depth, data)
            finally:
                os.close(descriptor)
        elif stat.S_ISDIR(status.st_mode):
            if depth > MAX_DEPTH:
                raise OSError(0, f"It is nested more than {MAX_DEPTH} folders deep")
            children = sorted(os.listdir(path))
            yield _record(FOLDER, depth, name, status)
            for child in children:
                yield from _records_of(path + b"/" + child, child, depth + 1)
        elif stat.S_ISLNK(status.st_mode):
            yield _record(LINK, depth, name + b"\0" + os.readlink(path), status)
        else:
            yield _record(OTHER, depth, path)
    except OSError as error:
        yield _record(failure, depth, path + f": {error.strerror}".encode())


def pack(top: str) -> Iterator[bytes]:
    """In pieces of about one chunk."""
    pieces, size = [], 0
    for piece in _records_of(os.fsencode(top), b"", 0):
        pieces.append(piece)
        if (size := size + len(piece)) >= CHUNK:
            yield b"".join(pieces)
            pieces, size = [], 0
    yield b"".join([*pieces, _record(END)])


class Reader:
    def __init__(self) -> None:
        self._unread = b""

    def feed(self, data: bytes) -> Iterator[Record]:
        unread, at = self._unread + data, 0
        while (start := at + HEADER.size) <= len(unread):
            kind, depth, mode, modified, length = HEADER.unpack_from(unread, at)
            if kind > END or length > CHUNK:
                raise ValueError("it is not the stream of a folder")
            if start + length > len(unread):
                break
            yield Record(kind, depth, mode, modified, unread[start : (at := start + length)])
        self._unread = unread[at:]


def records(chunks: Iterable[bytes]) -> Iterator[Record]:
    reader = Reader()
    for chunk in chunks:
        yield from reader.feed(chunk)


def is_a_name(name: bytes) -> bool:
    return name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name
