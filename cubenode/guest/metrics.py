"""The sandbox's use of CPU, memory and disk, as its own kernel counts it."""

import asyncio
import contextlib
import os
import time
from collections import deque

from cubespec.streams import Event, Stream

SAMPLE_SECONDS = 5
KEPT_SAMPLES = 720


def _cpu_ticks() -> tuple[int, int]:
    """Those that were busy, and all."""
    with open("/proc/stat", "rb") as file:
        ticks = [int(word) for word in file.readline().split()[1:9]]
    return sum(ticks) - ticks[3] - ticks[4], sum(ticks)


class Metrics:
    def __init__(self) -> None:
        self._samples: deque[Event] = deque(maxlen=KEPT_SAMPLES)
        self._ticks = 0, 0
        self._timer: asyncio.TimerHandle | None = None

    def begin_anew(self) -> None:
        self._samples.clear()
        self._ticks = 0, 0
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(1, self._tick)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(SAMPLE_SECONDS, self._tick)
        with contextlib.suppress(OSError):
            before, self._ticks = self._ticks, _cpu_ticks()
            if before[1]:
                self._samples.append(
                    _sample((self._ticks[0] - before[0]) / max(1, self._ticks[1] - before[1]))
                )

    async def report(self, request: Event, stream: Stream) -> None:
        for sample in list(self._samples):
            if request["start"] <= sample["at"] <= request["end"]:
                await stream.send_event("item", **sample)
        await stream.send_event("done")


def _sample(busy: float) -> Event:
    with open("/proc/meminfo", "rb") as file:
        memory = {name: int(kib) << 10 for name, kib, _ in (next(file).split() for _ in range(5))}
    disk = os.statvfs("/")
    return {
        "at": int(time.time()),
        "cpus": os.cpu_count() or 1,
        "cpu_percent": round(100 * busy, 2),
        "memory_total": memory[b"MemTotal:"],
        "memory_used": memory[b"MemTotal:"] - memory[b"MemAvailable:"],
        "memory_cached": memory[b"Cached:"],
        "disk_total": disk.f_blocks * disk.f_frsize,
        "disk_used": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
    }
