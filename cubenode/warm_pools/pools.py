"""Keeps spare clones of templates, in the room and the time that sandboxes leave."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from cubenode.config import NodeConfig
from cubenode.control_plane.control import ControlPlane, Unreachable
from cubenode.control_plane.store import Store
from cubenode.errors import NodeError
from cubenode.host import room
from cubenode.host.confinement import Confinement
from cubenode.sandboxes import starting
from cubenode.vm.machine import Host
from cubenode.vm.snapshots import Snapshot, Snapshots, size_of
from cubenode.warm_pools.spare import Spare
from cubespec.messages import PoolSpec, SandboxSpec, SnapshotStatus
from cubespec.resources import MEMORY, Resources

DEMAND_SECONDS = 60
QUIET_SECONDS = 0.3  # A new sandbox's first command comes before its replacement.
CHECK_SECONDS = 1
SHORTAGE_REST_SECONDS = 60
LONGEST_REST_SECONDS = 3600
RELIEF_SECONDS = 20  # A shortage is kept from the control plane for no longer than this.

log = logging.getLogger(__name__)


@dataclass
class Pool:
    desired: PoolSpec
    ready: list[Spare] = field(default_factory=list)
    starts: deque[float] = field(default_factory=deque)
    rests_until: float = 0
    failures: int = 0  # Since a spare was last claimed.

    def note_failure(self) -> None:
        self.failures = min(self.failures + 1, 20)
        self.rests_until = time.monotonic() + min(2**self.failures, LONGEST_REST_SECONDS)

    @property
    def spec(self) -> SandboxSpec:
        template = self.desired.template
        program = {"command": [], "env": {}, "user": "root", "workdir": ""}
        requests = {MEMORY: self.desired.memory_request}
        return SandboxSpec(
            name="spare", template=template, requests=requests, limits=template.limits, **program
        )

    def missing(self) -> int:
        """It aims for as many as were lately asked for, within its bounds. Negative for a surplus."""
        while self.starts and self.starts[0] < time.monotonic() - DEMAND_SECONDS:
            self.starts.popleft()
        return min(max(len(self.starts), self.desired.least), self.desired.most) - len(self.ready)


class Pools:
    def __init__(
        self,
        config: NodeConfig,
        host: Host,
        snapshots: Snapshots,
        confinement: Confinement,
        control: ControlPlane,
        on_change: Callable[[], None],
    ) -> None:
        self._config, self._host, self._snapshots = config, host, snapshots
        self._confinement, self._store, self._on_change = confinement, Store(control, "pools"), on_change
        self._pools: dict[SnapshotStatus, Pool] = {}
        self._unfinished: Spare | None = None
        self._filling: asyncio.Task[None] | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._leaving: list[Spare] = []
        self._removal = asyncio.Lock()
        self._relief_ends = 0.0
        self._starting, self._quiet_at = 0, 0.0
        self._stirred = asyncio.Event()
        self.occupants: Callable[[], list[SandboxSpec]] = list

    def configure(self, specs: Sequence[PoolSpec], allocatable: Resources) -> None:
        self._config = self._config.model_copy(update={"allocatable": self._config.allocatable | allocatable})
        wanted = {size_of(it.template, it.template.limits): it for it in specs}
        for size in self._pools.keys() - wanted.keys():
            self._drop(pool := self._pools.pop(size), len(pool.ready))
        for size, desired in wanted.items():
            self._pools.setdefault(size, Pool(desired)).desired = desired
        self._stirred.set()

    def counted(self, status: SnapshotStatus) -> SnapshotStatus:
        ready = (len(pool.ready) for size, pool in self._pools.items() if size.shape == status.shape)
        return status.model_copy(update={"spares": sum(ready)})

    @contextlib.contextmanager
    def making_way(self) -> Iterator[None]:
        """No spare is begun while a sandbox starts."""
        self._starting += 1
        try:
            yield
        finally:
            self._starting, self._quiet_at = self._starting - 1, time.monotonic() + QUIET_SECONDS
            self._stirred.set()

    def claim(self, spec: SandboxSpec, snapshot: Snapshot) -> Spare | None:
        if not (pool := self._pools.get(size_of(spec.template, spec.limits))):
            return None
        pool.starts.append(time.monotonic())
        self._drop_unless(pool, lambda it: it.is_alive and it.snapshot == snapshot)
        if not pool.ready:
            return None
        pool.failures = 0
        return pool.ready.pop(0)

    async def give_way(self) -> None:
        """Remove the spares that no longer fit beside the sandboxes."""
        self._drop_those_in_the_way()
        if self._filling and self._unfinished and self._lacks_room(self._unfinished.spec, self._specs()):
            self._filling.cancel()
            await asyncio.wait([self._filling])
        await self._remove_leaving()

    def relieve(self) -> bool:
        """The node is short of memory or disk. Returns whether spares are on their way out."""
        now = time.monotonic()
        if self._unfinished or self._specs():
            self._relief_ends = now + RELIEF_SECONDS
        if self._filling:
            self._filling.cancel()
        for pool in self._pools.values():
            pool.rests_until = max(pool.rests_until, now + SHORTAGE_REST_SECONDS)
            self._drop(pool, len(pool.ready))
        return bool(self._leaving or self._unfinished) and now < self._relief_ends

    async def keep(self) -> None:
        """Until cancelled, which leaves the spares to `shut_down` or to the next worker."""
        told: list[int] = []
        try:
            while True:
                self._stirred.clear()
                await self._tidy()
                if (pause := self._quiet_at - time.monotonic()) <= 0:
                    self._begin_next()
                    if (counts := [len(it.ready) for it in self._pools.values()]) != told:
                        told = counts
                        self._on_change()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause if pause > 0 else CHECK_SECONDS):
                        await self._stirred.wait()
        finally:
            for task in filter(None, (self._filling, self._preparing)):
                task.cancel()

    async def shut_down(self) -> None:
        self.relieve()
        if self._filling:
            await asyncio.wait([self._filling])
        await self._remove_leaving()

    async def _tidy(self) -> None:
        for pool in self._pools.values():
            if not all(it.is_alive for it in pool.ready):
                pool.note_failure()
                self._drop_unless(pool, lambda it: it.is_alive)
            self._drop(pool, -pool.missing())
        if not self._starting:  # One that starts may be about to claim its spare.
            self._drop_those_in_the_way()
        await self._remove_leaving()

    def _drop_those_in_the_way(self) -> None:
        for pool in self._pools.values():
            while pool.ready and self._lacks_room(pool.spec, self._specs(but=pool.ready[-1])):
                self._drop(pool, 1)

    def _specs(self, but: Spare | None = None) -> list[SandboxSpec]:
        return [spare.spec for pool in self._pools.values() for spare in pool.ready if spare is not but]

    def _lacks_room(self, spec: SandboxSpec, spares: list[SandboxSpec]) -> bool:
        return bool(room.lacking(self._config, spec, self.occupants() + spares))

    def _drop(self, pool: Pool, count: int) -> None:
        for _ in range(count):
            self._leaving.append(pool.ready.pop())
            self._stirred.set()

    def _drop_unless(self, pool: Pool, is_good: Callable[[Spare], bool]) -> None:
        self._leaving += [it for it in pool.ready if not is_good(it)]
        pool.ready = [it for it in pool.ready if it not in self._leaving]

    async def _remove_leaving(self) -> None:
        async with self._removal:
            for spare in list(self._leaving):
                try:
                    await spare.remove()
                    self._leaving.remove(spare)
                except NodeError as error:
                    log.warning("Cannot remove %s yet: %s", spare.name, error)

    def _begin_next(self) -> None:
        """One spare at a time, for the emptiest pool. Beside that, one missing snapshot is made."""
        now, spares = time.monotonic(), self._specs()
        due = [it for it in self._pools.values() if it.missing() > 0 and it.rests_until < now]
        for pool in sorted(due, key=lambda it: len(it.ready)):
            if self._starting or self._lacks_room(spec := pool.spec, spares):
                continue
            if not (snapshot := self._snapshots.find(spec.template, spec.limits)):
                if _is_over(self._preparing):
                    self._preparing = asyncio.create_task(self._make_snapshot(pool))
            elif _is_over(self._filling):
                self._filling = asyncio.create_task(self._add_to(pool, snapshot))

    @contextlib.contextmanager
    def _working_for(self, pool: Pool) -> Iterator[None]:
        try:
            yield
        except (NodeError, OSError, Unreachable) as error:
            log.warning("Cannot prepare a spare of %s: %s", pool.desired.template.name, error)
            pool.note_failure()
        finally:
            self._stirred.set()

    async def _make_snapshot(self, pool: Pool) -> None:
        with self._working_for(pool):
            await starting.template_snapshot(pool.spec, self._snapshots, self._store)

    async def _add_to(self, pool: Pool, snapshot: Snapshot) -> None:
        with self._working_for(pool):
            self._unfinished = spare = Spare(
                pool.spec, snapshot, self._host, self._snapshots, self._confinement
            )
            place = self._leaving
            try:
                await spare.prepare(rehearses=pool.desired.rehearses)
                if any(pool is it for it in self._pools.values()):
                    place = pool.ready
            finally:
                self._unfinished = None
                place.append(spare)


def _is_over(task: "asyncio.Task[None] | None") -> bool:
    return task is None or task.done()
