"""Writes a stopped clone's changed pages to files, and lists what `memory_guard.c` is to map."""

import ctypes
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int, c_ulong, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cubenode.errors import NodeError
from cubenode.vm.page_map import Extents, Mask
from cubenode.vm.pages import PAGE

# The guard knows these too.
FREED, EXTENTS, MAP_REQUEST = "freed", "extents", "/dev/null/map-layers"
FREED_BLOCK = 2 << 20
LISTED = np.dtype([("page", "<u4"), ("count", "<u4"), ("at", "<u4"), ("layer", "S44")])

PAGES_A_READ = 256  # They stay in the processor's cache until they are written.
WRITERS = 4

_read_process = ctypes.CDLL(None, use_errno=True).process_vm_readv
_read_process.restype = ctypes.c_ssize_t
_read_process.argtypes = [c_int, c_void_p, c_ulong, c_void_p, c_ulong, c_ulong]


def freed_pages(folder: Path, size: int) -> Mask:
    """Those that the guest has given back since its layers were last mapped. It may have taken some again."""
    try:
        with (folder / FREED).open("rb") as file:
            marks = file.read(size // FREED_BLOCK)
    except FileNotFoundError:  # An earlier version started the VM.
        marks = b""
    return np.repeat(
        np.frombuffer(marks.ljust(size // FREED_BLOCK, b"\0"), np.uint8) != 0, FREED_BLOCK // PAGE
    )


def _write_layer(pid: int, address: int, pages: NDArray[np.intp], path: Path, *, durably: bool) -> None:
    buffer = np.empty(PAGES_A_READ * PAGE, np.uint8)
    with path.open("xb") as file:
        for start in range(0, len(pages), PAGES_A_READ):
            some = pages[start : start + PAGES_A_READ]
            firsts = np.flatnonzero(np.diff(some, prepend=-2) != 1)
            runs = np.column_stack([address + some[firsts] * PAGE, np.diff(firsts, append=len(some)) * PAGE])
            target = np.array([buffer.ctypes.data, length := len(some) * PAGE], np.int64)
            if _read_process(pid, target.ctypes.data, 1, runs.ctypes.data, len(runs), 0) != length:
                raise NodeError(f"Cannot read the VM's memory: {os.strerror(ctypes.get_errno())}")
            file.write(buffer[:length].data)
        if durably:
            file.flush()
            os.fsync(file.fileno())
    path.chmod(0o444)


def write_layers(pid: int, address: int, layers: dict[Path, NDArray[np.intp]], *, durably: bool) -> None:
    """Several at once, so that one is copied while another is synced."""
    with ThreadPoolExecutor(WRITERS) as writers:
        list(writers.map(lambda it: _write_layer(pid, address, layers[it], it, durably=durably), layers))


def listed(extents: Extents, layers: Sequence[Path]) -> bytes:
    extents = extents[np.argsort(extents["layer"], kind="stable")]
    rows = np.empty(len(extents), LISTED)
    for name in ("page", "count", "at"):
        rows[name] = extents[name]
    rows["layer"] = np.array([*(it.name for it in layers), ""], LISTED["layer"])[extents["layer"]]
    return rows.tobytes()
