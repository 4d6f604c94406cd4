"""Parts of a VM's memory as a file: MAGIC, then runs of (offset, length, bytes), which may be compressed.

A snapshot's memory is stored like this, and so is what a sandbox changed in formats 1 and 2 of its state.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zstandard
from numpy.typing import NDArray

from cubenode.errors import NodeError

MAGIC = b"cubeweb pages 1\n"
COMPRESSED_MAGIC = b"cubeweb pages 2\n"
RUN = struct.Struct("<QI")
PAGE = 4096
WINDOW = 4 << 20
# Bits of an entry in /proc/PID/pagemap.
PRESENT, SWAPPED, FROM_FILE = 1 << 63, 1 << 62, 1 << 61

Run = tuple[int, bytes]


def _runs(chosen: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """The start and end, in bytes, of each run of chosen pages."""
    edges = (np.flatnonzero(np.diff(chosen, prepend=False, append=False)) * PAGE).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


def _write(pack: Path, runs: Iterator[Run], *, compressed: bool = False) -> None:
    with pack.open("wb") as raw:
        raw.write(COMPRESSED_MAGIC if compressed else MAGIC)
        with zstandard.ZstdCompressor(1).stream_writer(raw) if compressed else raw as file:
            for offset, data in runs:
                file.write(RUN.pack(offset, len(data)))
                file.write(data)


def _apply(pack: Path, descriptor: int, start: int, size: int) -> None:
    with pack.open("rb") as raw, contextlib.suppress(zstandard.ZstdError):
        if (magic := raw.read(len(MAGIC))) not in (MAGIC, COMPRESSED_MAGIC):
            raise NodeError("The saved memory is of an unknown format.")
        file = raw if magic == MAGIC else zstandard.ZstdDecompressor().stream_reader(raw)
        while header := file.read(RUN.size):
            offset, length = RUN.unpack(header.ljust(RUN.size, b"\xff"))
            fits = length <= WINDOW and offset + length <= size
            if not fits or os.pwrite(descriptor, file.read(length), start + offset) != length:
                break
        else:
            return
    raise NodeError("The saved memory is damaged.")


def pack_file(memory: Path, pack: Path) -> None:
    """Every page that is not zero. Equal memory gives an equal pack."""

    def runs() -> Iterator[Run]:
        with memory.open("rb") as file:
            for at in range(0, memory.stat().st_size, WINDOW):
                window = file.read(WINDOW)
                used = np.frombuffer(window, np.uint64).reshape(-1, PAGE // 8).any(axis=1)
                yield from ((at + start, window[start:end]) for start, end in _runs(np.asarray(used)))

    _write(pack, runs(), compressed=True)


def unpack_file(pack: Path, memory: Path, size: int) -> None:
    with memory.open("wb") as file:
        file.truncate(size)
        _apply(pack, file.fileno(), 0, size)


def address_of(pid: int, memory: Path) -> int:
    """Where a clone's QEMU has mapped its snapshot's memory. Layers may cover any part of that."""
    with open(f"/proc/{pid}/maps", errors="replace") as maps:
        for line in maps:
            span, _, offset, _, _, *path = line.split()
            if path[:1] == [str(memory)]:
                return int(span.partition("-")[0], 16) - int(offset, 16)
    raise NodeError("QEMU has not mapped the VM's memory.")


def own_pages(pid: int, address: int, size: int) -> NDArray[np.bool_]:
    """The pages of a stopped clone that are its own: the kernel copied each when the guest wrote to it."""
    found = []
    with open(f"/proc/{pid}/pagemap", "rb", 0) as pagemap:
        for at in range(0, size, 256 * WINDOW):
            length = min(256 * WINDOW, size - at) // PAGE * 8
            if len(raw := os.pread(pagemap.fileno(), length, (address + at) // PAGE * 8)) != length:
                raise NodeError("QEMU ended while its memory was read.")
            entries = np.frombuffer(raw, np.uint64)
            found.append(
                (entries & np.uint64(PRESENT | SWAPPED) != 0) & (entries & np.uint64(FROM_FILE) == 0)
            )
    return np.concatenate(found)


def pack_changes(pid: int, memory: Path, size: int, pack: Path) -> None:
    """Of a clone that has no layers."""
    address = address_of(pid, memory)
    own = own_pages(pid, address, size)

    def runs() -> Iterator[Run]:
        with open(f"/proc/{pid}/mem", "rb", 0) as ram:
            for at in range(0, size, WINDOW):
                for start, end in _runs(own[at // PAGE : (at + WINDOW) // PAGE]):
                    if len(data := os.pread(ram.fileno(), end - start, address + at + start)) != end - start:
                        raise NodeError("QEMU ended while its memory was read.")
                    yield at + start, data

    _write(pack, runs())


def apply_changes(pack: Path, pid: int, memory: Path, size: int) -> None:
    """Into a clone that has not run yet."""
    with open(f"/proc/{pid}/mem", "r+b", 0) as ram:
        _apply(pack, ram.fileno(), address_of(pid, memory), size)
