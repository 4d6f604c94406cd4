"""What this node's own processes and files use. Local nodes share a machine, so its totals would not do."""

import contextlib
import shutil
import stat
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from cubenode import layout
from cubenode.vm import parts
from cubespec.messages import Pressure
from cubespec.resources import CPU, DISK, MEMORY, Resources

LEAST_FREE_MEMORY = 256 << 20
LEAST_FREE_DISK = 512 << 20
QCOW2, WRITABLE_BY_VM = b"QFI\xfb", 0o600
SHORTEST_SAMPLE_SECONDS = 0.4  # The kernel counts CPU time in steps of 10 ms.


@dataclass(frozen=True)
class Usage:
    node: Resources
    sandboxes: dict[str, Resources]
    volumes: dict[str, int]
    pressure: list[Pressure]


class UsageMeter:
    def __init__(self, allocatable: Resources) -> None:
        self._allocatable = allocatable
        self._sampled_at = time.monotonic()
        self._cpu_seconds: dict[psutil.Process, float] = {}
        self._millicores: dict[int, int] = {}

    def measure(self, pids: Mapping[str, int]) -> Usage:
        """`pids` has the QEMU of each sandbox. The node's process namespace holds only its own processes."""
        cpu_seconds, memory = {}, {}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                times, pages = process.cpu_times(), process.memory_info()
                cpu_seconds[process], memory[process.pid] = (
                    times.user + times.system,
                    pages.rss - pages.shared,
                )
        self._sample(cpu_seconds)
        sandboxes = {
            name: {MEMORY: memory[pid], DISK: _bytes_in(layout.SANDBOXES / name, _is_own_disk)}
            | ({CPU: self._millicores[pid]} if pid in self._millicores else {})
            for name, pid in pids.items()
            if pid in memory
        }
        volumes = {path.stem: _size(path) for path in layout.VOLUMES.glob("*.ext4")}
        folders = [*layout.SANDBOXES.iterdir(), *layout.SNAPSHOTS.iterdir(), layout.VOLUMES]
        node = {
            CPU: sum(self._millicores.values()),
            MEMORY: sum(memory.values()),
            DISK: sum(map(_bytes_in, folders)),
        }
        return Usage(node, sandboxes, volumes, self._pressure(sandboxes, sum(volumes.values())))

    def _sample(self, cpu_seconds: dict[psutil.Process, float]) -> None:
        """The mean since the last sample, of the processes that were there then."""
        if (seconds := time.monotonic() - self._sampled_at) >= SHORTEST_SAMPLE_SECONDS:
            self._millicores = {
                process.pid: max(0, round(1000 * (total - self._cpu_seconds[process]) / seconds))
                for process, total in cpu_seconds.items()
                if process in self._cpu_seconds
            }
            self._sampled_at, self._cpu_seconds = time.monotonic(), cpu_seconds

    def _pressure(self, sandboxes: Mapping[str, Resources], in_volumes: int) -> list[Pressure]:
        """The sandboxes use more than the node offers, or the machine itself is running out."""
        memory, disk = (sum(usage[name] for usage in sandboxes.values()) for name in (MEMORY, DISK))
        short: list[Pressure] = []
        if memory > self._allocatable[MEMORY] or psutil.virtual_memory().available < LEAST_FREE_MEMORY:
            short.append("memory")
        if disk + in_volumes > self._allocatable[DISK] or disk_is_full():
            short.append("ephemeral-storage")
        return short


def unsaved_bytes(pid: int, folder: Path) -> int:
    """About what a pause would write: its QEMU's own pages, and the files that only this VM can change."""
    with contextlib.suppress(psutil.Error, OSError):
        pages = psutil.Process(pid).memory_info()
        return int(pages.rss - pages.shared) + sum(
            _size(it) for it in folder.iterdir() if it.stat().st_mode & 0o200
        )
    return 0


def disk_is_full() -> bool:
    return shutil.disk_usage(layout.STATE).free < LEAST_FREE_DISK


def _size(path: Path) -> int:
    try:
        return path.lstat().st_blocks * 512
    except FileNotFoundError:
        return 0


def _is_own_disk(path: Path) -> bool:
    """Layers of its memory are the node's doing, and no use of disk that a sandbox is evicted for."""
    if not path.name.startswith(parts.PREFIX):
        return True
    with contextlib.suppress(OSError), path.open("rb") as file:
        return stat.S_IMODE(path.stat().st_mode) == WRITABLE_BY_VM or file.read(len(QCOW2)) == QCOW2
    return False


def _bytes_in(folder: Path, counts: Callable[[Path], bool] = bool) -> int:
    try:
        return sum(map(_size, filter(counts, folder.iterdir())))
    except FileNotFoundError:
        return 0
