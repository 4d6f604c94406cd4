"""A project's share of the cluster, and the arithmetic of guarantees and borrowing."""

from collections.abc import Mapping
from dataclasses import dataclass

from apps.scheduling.engine.model import Workload
from cubespec.resources import ASSUMED_REQUESTS, CPU, MEMORY

RESOURCES = (CPU, MEMORY)
Amounts = tuple[int, int]  # Of those two.
NOTHING: Amounts = (0, 0)
RUN_PER_SWITCH = 10  # It runs this many times as long as its pause and resume take.
# Until one has been measured: a second, and two more for each GiB of its VM.
SWITCH_SECONDS, SWITCHED_BYTES_A_SECOND = 1, 512 << 20


def needs_of(requests: Mapping[str, int]) -> Amounts:
    """One that requests nothing counts as scores assume, or it would be free."""
    return requests.get(CPU) or ASSUMED_REQUESTS[CPU], requests.get(MEMORY) or ASSUMED_REQUESTS[MEMORY]


def plus(some: Amounts, more: Amounts) -> Amounts:
    return some[0] + more[0], some[1] + more[1]


def minus(some: Amounts, less: Amounts) -> Amounts:
    return some[0] - less[0], some[1] - less[1]


@dataclass(frozen=True, slots=True)
class Share:
    """The defaults are those of a project that has none, in a cluster where others do."""

    guarantee: Amounts = NOTHING  # A resource with 0 is not looked at.
    weight: float = 1
    time_slice: float | None = None

    def filled(self, used: Amounts) -> float:
        """How many times its guarantee it uses, by the resource of which it uses most."""
        cpu, memory = self.guarantee
        if not (cpu or memory):
            return float("inf") if used != NOTHING else 0
        return max(used[0] / cpu if cpu else 0, used[1] / memory if memory else 0)

    def covers(self, used: Amounts) -> bool:
        return self.guarantee != NOTHING and self.filled(used) <= 1

    def borrowed(self, used: Amounts) -> Amounts:
        """Of a resource that it does not state, it borrows the same part as of the other."""
        if (filled := self.filled(used)) <= 1:
            return NOTHING
        cpu, memory = (
            max(amount - own, 0) if own else round(amount * (1 - 1 / filled))
            for amount, own in zip(used, self.guarantee, strict=True)
        )
        return cpu, memory

    def dominant(self, used: Amounts, capacity: Amounts) -> float:
        """The largest part of any of the cluster's resources that it borrows, over its weight."""
        cpu, memory = self.borrowed(used)
        return max(cpu / (capacity[0] or 1), memory / (capacity[1] or 1)) / self.weight

    def can_give(self, used: Amounts, taken: Amounts) -> bool:
        """Whether it is over its guarantee in a resource of which it would still have that much."""
        return self.guarantee == NOTHING or any(
            own and amount > own <= amount - less
            for own, amount, less in zip(self.guarantee, used, taken, strict=True)
        )

    def turn_ends(self, workload: Workload) -> float | None:
        if self.time_slice is None or workload.start_time is None or workload.starting:
            return None
        switch = workload.switch_seconds or SWITCH_SECONDS + workload.vm_memory / SWITCHED_BYTES_A_SECOND
        return workload.start_time + max(self.time_slice, RUN_PER_SWITCH * switch)


NO_SHARE = Share()
