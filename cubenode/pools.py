"""Keeps spare clones of templates, in the room and the time that sandboxes leave."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from cubenode import room, starting
from cubenode.config import NodeConfig
from cubenode.confinement import Confinement
from cubenode.control import ControlPlane, Unreachable
from cubenode.errors import NodeError
from cubenode.spare import Spare
from cubenode.store import Store
from cubenode.vm.machine import Host
from cubenode.vm.snapshots import Snapshot, Snapshots, size_of
from cubespec.messages import PoolSpec, SandboxSpec, SnapshotStatus
from cubespec.resources import MEMORY

DEMAND_SECONDS = 60
QUIET_SECONDS = 0.3  # A new sandbox's first command comes before its replacement.
CHECK_SECONDS = 1
REST_SECONDS = 60  # After a failure, or a shortage of memory.

log = logging.getLogger(__name__)


@dataclass
class Pool:
    wish: PoolSpec
    ready: list[Spare] = field(default_factory=list)
    starts: deque[float] = field(default_factory=deque)
    rests_until: float = 0

    @property
    def spec(self) -> SandboxSpec:
        template = self.wish.template
        program = {"command": [], "env": {}, "user": "root", "workdir": ""}
        requests = {MEMORY: self.wish.memory_request}
        return SandboxSpec(
            name="spare", template=template, requests=requests, limits=template.limits, **program
        )

    def missing(self) -> int:
        """It aims for as many as were lately asked for, within its bounds. Negative for a surplus."""
        while self.starts and self.starts[0] < time.monotonic() - DEMAND_SECONDS:
            self.starts.popleft()
        return min(max(len(self.starts), self.wish.least), self.wish.most) - len(self.ready)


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
        self._leaving: list[Spare] = []
        self._starting, self._quiet_at = 0, 0.0
        self._stirred = asyncio.Event()
        self.occupants: Callable[[], list[SandboxSpec]] = list

    def configure(self, wishes: Sequence[PoolSpec]) -> None:
        wanted = {size_of(it.template, it.template.limits): it for it in wishes}
        for size in self._pools.keys() - wanted.keys():
            self._drop(pool := self._pools.pop(size), len(pool.ready))
        for size, wish in wanted.items():
            self._pools.setdefault(size, Pool(wish)).wish = wish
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
        return pool.ready.pop(0) if pool.ready else None

    async def give_way(self) -> None:
        """Remove the spares that no longer fit beside the sandboxes."""
        if self._filling and self._unfinished and self._lacks_room(self._unfinished.spec, self._specs()):
            self._filling.cancel()
        for pool in self._pools.values():
            while pool.ready and self._lacks_room(pool.spec, self._specs(but=pool.ready[-1])):
                self._drop(pool, 1)
        await self._remove_leaving()

    def relieve(self) -> bool:
        """The node is short of memory or disk. Returns whether any spare has yet to go."""
        if self._filling:
            self._filling.cancel()
        for pool in self._pools.values():
            pool.rests_until = time.monotonic() + REST_SECONDS
            self._drop(pool, len(pool.ready))
        return bool(self._leaving or self._unfinished)

    async def keep(self) -> None:
        """Until cancelled, which leaves the spares to `shut_down` or to the next worker."""
        told: list[int] = []
        try:
            while True:
                self._stirred.clear()
                for pool in self._pools.values():
                    self._drop_unless(pool, lambda it: it.is_alive)
                    self._drop(pool, -pool.missing())
                await self._remove_leaving()
                if (pause := self._quiet_at - time.monotonic()) <= 0:
                    self._begin_next()
                if (counts := [len(it.ready) for it in self._pools.values()]) != told and pause <= 0:
                    told = counts
                    self._on_change()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), pause if pause > 0 else CHECK_SECONDS)
        finally:
            if self._filling:
                self._filling.cancel()

    async def shut_down(self) -> None:
        if self.relieve() and self._filling:
            await asyncio.wait([self._filling])
        await self._remove_leaving()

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
        for _ in range(len(self._leaving)):
            if spare := self._leaving.pop(0) if self._leaving else None:
                try:
                    await spare.remove()
                except NodeError as error:
                    log.warning("Cannot remove %s yet: %s", spare.name, error)
                    self._leaving.append(spare)

    def _begin_next(self) -> None:
        """One at a time, and the emptiest pool first."""
        if self._starting or (self._filling and not self._filling.done()):
            return
        now, spares = time.monotonic(), self._specs()
        due = [it for it in self._pools.values() if it.missing() > 0 and it.rests_until < now]
        fitting = [it for it in due if not self._lacks_room(it.spec, spares)]
        if pool := min(fitting, key=lambda it: len(it.ready), default=None):
            self._filling = asyncio.create_task(self._add_to(pool))

    async def _add_to(self, pool: Pool) -> None:
        spec = pool.spec
        try:
            snapshot = await starting.template_snapshot(spec, self._snapshots, self._store)
            self._unfinished = Spare(spec, snapshot, self._host, self._snapshots, self._confinement)
            await self._unfinished.prepare()
            if any(pool is it for it in self._pools.values()) and not self._lacks_room(spec, self._specs()):
                pool.ready.append(self._unfinished)
                self._unfinished = None
        except (NodeError, OSError, Unreachable) as error:
            log.warning("Cannot prepare a spare of %s: %s", spec.template.name, error)
            pool.rests_until = time.monotonic() + REST_SECONDS
        finally:
            self._leaving += filter(None, [self._unfinished])
            self._unfinished = None
            self._stirred.set()
