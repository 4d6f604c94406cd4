"""Whether this node's VMs wait so long for a CPU that another start would only make all of them slower."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.5
# In VMs that wait for a CPU, for each of the machine's cores.
SATURATED_ABOVE, EASED_BELOW = 2, 1
SPARE_SHARE = 0.1  # With more of the cores' time idle, nothing is saturated.
HELD_BY_ITS_LIMIT = 0.9
# After this long the node takes a turn of starts all the same, so that one tenant cannot close it.
LONGEST_SECONDS = 30


class Vm(NamedTuple):
    pid: int
    request: int  # In millicores.
    limit: int


class Times(NamedTuple):
    """In seconds."""

    running: float
    waiting: float


def times_of(pid: int) -> Times:
    """Of all its threads, as the kernel's scheduler counts them."""
    running = waiting = 0
    for path in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):
            ran, waited, _ = path.read_text().split()
            running, waiting = running + int(ran), waiting + int(waited)
    return Times(running / 1e9, waiting / 1e9)


def starved(vm: Vm, in_a_second: Times) -> float:
    """How much a VM counts. One that stays within its request does not, nor one that its own limit holds."""
    if not vm.request < 1000 * in_a_second.running < HELD_BY_ITS_LIMIT * vm.limit:
        return 0
    return min(in_a_second.waiting, -(-vm.limit // 1000))


class Saturation:
    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._idle = self._idle_seconds()
        self._times: dict[int, Times] = {}
        self._sampled_at = time.monotonic()
        self._since: float | None = None
        self._starts = 0
        self.is_reported = False

    def _has_time_to_spare(self, seconds: float) -> bool:
        before, self._idle = self._idle, self._idle_seconds()
        return self._idle - before > SPARE_SHARE * len(self._cores) * seconds

    def _idle_seconds(self) -> float:
        return sum(it.idle for core, it in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores)

    def measure(self, vms: Iterable[Vm], starting: int) -> float:
        """The starved VMs for each core, since the last call. Those that are starting will soon be some."""
        before, began = self._times, self._sampled_at
        self._sampled_at = time.monotonic()
        if self._has_time_to_spare(seconds := self._sampled_at - began):
            self._times = {}
            return 0
        now = {vm: times_of(vm.pid) for vm in vms}
        self._times = {vm.pid: times for vm, times in now.items()}
        rates = {
            vm: Times(*((new - old) / seconds for new, old in zip(times, before[vm.pid], strict=True)))
            for vm, times in now.items()
            if vm.pid in before
        }
        return (starting + sum(starved(*it) for it in rates.items())) / len(self._cores)

    def update(self, load: float, starts: int, now: float) -> bool:
        """`starts` is how many the node has begun in all. Returns whether `is_reported` has changed."""
        if load <= (SATURATED_ABOVE if self._since is None else EASED_BELOW):
            self._since = None
        elif self._since is None or (not self.is_reported and starts != self._starts):
            self._since = now
        was, self._starts = self.is_reported, starts
        self.is_reported = self._since is not None and now - self._since < LONGEST_SECONDS
        return self.is_reported != was
