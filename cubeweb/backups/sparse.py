"""A sparse file as a stream of its pieces, each after its offset and length. Holes are never read."""

import errno
import itertools
import os
import struct
from collections.abc import Iterator
from typing import IO

from cubeweb.backups.archive import Damaged, Member

HEADER = struct.Struct(">QI")
PIECE = 64 << 10
SEGMENT = 16 << 20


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
    done = 0
    for start, end in _extents(descriptor):
        # At fixed offsets, so that the same content gives the same stream wherever its holes are.
        for offset in range(max(done, start - start % PIECE), end, PIECE):
            piece, done = os.pread(descriptor, PIECE, offset), offset + PIECE
            if piece != bytes(len(piece)):
                yield HEADER.pack(offset, len(piece)) + piece


def segments(descriptor: int) -> Iterator[tuple[int, bytes]]:
    """That stream, cut by the place in the file. Each part has its number."""
    for number, pieces in itertools.groupby(
        pack(descriptor), lambda it: HEADER.unpack_from(it)[0] // SEGMENT
    ):
        yield number, b"".join(pieces)


def unpack(member: Member, file: IO[bytes], size: int) -> None:
    file.truncate(size)
    while len(header := member.read(HEADER.size)) == HEADER.size:
        offset, length = HEADER.unpack(header)
        if length > PIECE or offset + length > size or len(piece := member.read(length)) < length:
            raise Damaged(f"{member.name} has a piece that does not fit")
        file.seek(offset)
        file.write(piece)
