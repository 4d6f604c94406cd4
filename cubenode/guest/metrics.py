"""The sandbox's use of CPU, memory and disk, as its own kernel counts it.

Sampling is most of what an idle sandbox does. So the files stay open, and are parsed only when asked for.
"""

import asyncio
import contextlib
import os
import time
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from cubespec.streams import Event, Stream

SAMPLE_SECONDS = 5
KEPT_SAMPLES = 720
FIRST_LINES_BYTES = 256


class Reading(NamedTuple):
    at: float
    uptime: bytes
    memory: bytes
    disk: os.statvfs_result


class Metrics:
    def __init__(self) -> None:
        self._uptime, self._memory = (os.open(f"/proc/{name}", os.O_RDONLY) for name in ("uptime", "meminfo"))
        self._readings: deque[Reading] = deque(maxlen=KEPT_SAMPLES + 1)
        self._timer: asyncio.TimerHandle | None = None

    def begin_anew(self) -> None:
        self._readings.clear()
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(1, self._tick)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(SAMPLE_SECONDS, self._tick)
        with contextlib.suppress(OSError):
            uptime, memory = os.pread(self._uptime, 64, 0), os.pread(self._memory, FIRST_LINES_BYTES, 0)
            self._readings.append(Reading(time.time(), uptime, memory, os.statvfs("/")))

    async def report(self, request: Event, stream: Stream) -> None:
        cpus = os.cpu_count() or 1
        for before, reading in pairwise(list(self._readings)):
            if request["start"] <= int(reading.at) <= request["end"]:
                await stream.send_event("item", **_sample(before, reading, cpus))
        await stream.send_event("done")


def _sample(before: Reading, reading: Reading, cpus: int) -> Event:
    passed, idle = (
        float(new) - float(old)
        for new, old in zip(reading.uptime.split(), before.uptime.split(), strict=True)
    )
    memory = {name: int(kib) << 10 for name, kib, _ in map(bytes.split, reading.memory.splitlines()[:5])}
    disk = reading.disk
    return {
        "at": int(reading.at),
        "cpus": cpus,
        "cpu_percent": round(100 * min(1, max(0, 1 - idle / (cpus * max(passed, 0.01)))), 2),
        "memory_total": memory[b"MemTotal:"],
        "memory_used": memory[b"MemTotal:"] - memory[b"MemAvailable:"],
        "memory_cached": memory[b"Cached:"],
        "disk_total": disk.f_blocks * disk.f_frsize,
        "disk_used": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
    }
