"""What this node's own processes and files use. Local nodes share a machine, so its totals would not do."""

import contextlib
import time

import psutil

from cubenode import layout
from cubespec.resources import CPU, DISK, MEMORY, Resources


class UsageMeter:
    def __init__(self) -> None:
        self._measured_at = time.monotonic()
        self._cpu_seconds: dict[psutil.Process, float] = {}

    def measure(self) -> Resources:
        """CPU is the mean since the last call. The node's process namespace holds only its own."""
        now, cpu_seconds, memory = time.monotonic(), {}, 0
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                times, pages = process.cpu_times(), process.memory_info()
                cpu_seconds[process] = times.user + times.system
                memory += pages.rss - pages.shared
        spent = sum(total - self._cpu_seconds.get(process, 0) for process, total in cpu_seconds.items())
        millicores = round(1000 * spent / max(now - self._measured_at, 1)) if self._cpu_seconds else 0
        self._measured_at, self._cpu_seconds = now, cpu_seconds
        return {CPU: max(0, millicores), MEMORY: memory, DISK: _stored_bytes()}


def _stored_bytes() -> int:
    total = 0
    for folder in (layout.SANDBOXES, layout.SNAPSHOTS):
        with contextlib.suppress(FileNotFoundError):
            total += sum(path.lstat().st_blocks * 512 for path in folder.glob("*/*"))
    return total
