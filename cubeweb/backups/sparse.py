"""A sparse file as a stream of its pieces, each after its offset and length. Holes are never read."""

import errno
import os
import struct
from collections.abc import Iterator
from typing import IO

from cubeweb.backups.archive import Damaged, Member

HEADER = struct.Struct(">QI")
PIECE = 64 << 10


def _extents(descriptor: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        yield start, (end := os.lseek(descriptor, start, os.SEEK_HOLE))


def pack(descriptor: int) -> Iterator[bytes]:
    for start, end in _extents(descriptor):
        for offset in range(start, end, PIECE):
            piece = os.pread(descriptor, min(PIECE, end - offset), offset)
            if piece != bytes(len(piece)):
                yield HEADER.pack(offset, len(piece)) + piece


def unpack(member: Member, file: IO[bytes], size: int) -> None:
    file.truncate(size)
    while len(header := member.read(HEADER.size)) == HEADER.size:
        offset, length = HEADER.unpack(header)
        if length > PIECE or offset + length > size or len(piece := member.read(length)) < length:
            raise Damaged(f"{member.name} has a piece that does not fit")
        file.seek(offset)
        file.write(piece)
