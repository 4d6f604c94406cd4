"""Counts the time that a VM runs, and the CPU and memory that it uses meanwhile."""

import contextlib
import time

import psutil
from pydantic import BaseModel

from cubespec.messages import Consumption


class Meter(BaseModel):
    """It is part of the sandbox's record, so a new worker counts on from where the last one stopped."""

    seconds: float = 0
    cpu_seconds: float = 0
    byte_seconds: float = 0
    # The last reading, while the VM runs.
    read_at: float | None = None
    process_cpu: float | None = None
    resident: int = 0

    def start(self, pid: int | None) -> None:
        if self.read_at is None:
            self.read_at, self.process_cpu = time.monotonic(), None
        self.update(pid)

    def update(self, pid: int | None) -> None:
        if self.read_at is None:
            return
        before, resident, self.read_at = self.read_at, self.resident, time.monotonic()
        with contextlib.suppress(psutil.Error):
            if pid:
                process = psutil.Process(pid)
                cpu, self.resident = sum(process.cpu_times()[:2]), process.memory_info().rss
                self.cpu_seconds += max(0, cpu - self.process_cpu) if self.process_cpu is not None else 0
                self.process_cpu = cpu
        self.seconds += (passed := max(0.0, self.read_at - before))
        self.byte_seconds += passed * (resident + self.resident) / 2

    def stop(self, pid: int | None) -> None:
        self.update(pid)
        self.read_at = None

    def forget_reading(self) -> None:
        """Its VM ended at an unknown time, so nothing more is counted."""
        self.read_at = None

    def consumption(self, generation: int) -> Consumption:
        amounts = self.seconds * 1000, self.cpu_seconds * 1000, self.byte_seconds / (1 << 20)
        return Consumption(generation, *map(round, amounts))
