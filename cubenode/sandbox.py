"""The life of one placement of a sandbox on this node."""

import asyncio
import contextlib
import functools
import logging
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cubenode import layout, saving, starting
from cubenode.control import ControlPlane, Unreachable
from cubenode.errors import NodeError
from cubenode.logs import Log
from cubenode.network import Slot
from cubenode.records import Record
from cubenode.store import Store
from cubenode.threads import finish, race
from cubenode.vm.channel import Channel
from cubenode.vm.domain import Domain
from cubenode.vm.machine import Host, Machine
from cubenode.vm.snapshots import Snapshot, Snapshots, vm_cpus
from cubenode.watching import until_it_ends
from cubespec import sizes
from cubespec.messages import Outcome, Report
from cubespec.streams import StreamError

START_SECONDS = 120
RESUME_SECONDS = 480
DETACH_SECONDS = 20
TEARDOWN_RETRY_SECONDS = 2
SHELL_STATUS = {"command_not_found": 127, "cannot_execute": 126, "invalid": 126}
PAUSED = StreamError("paused", "The sandbox is being paused. Its commands go on when it resumes, unattached.")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    host: Host
    snapshots: Snapshots
    control: ControlPlane


class Sandbox:
    def __init__(self, record: Record, services: Services) -> None:
        self.record = record
        self.order = record.order
        self.machine: Machine | None = None
        self.logs = {name: Log(record.folder / f"{name}.log") for name in ("main", "console")}
        # The number of the pause that the control plane asks for, and how the last one went.
        self.wanted_pause = record.saved.pause if record.saved else None
        self.pause_report = record.saved
        self._services = services
        self._store = Store(services.control, self.order.id)
        self._life: asyncio.Task[None] | None = None
        self._reachable = asyncio.Event()
        self._wish_changed = asyncio.Event()

    @property
    def domain_name(self) -> str:
        return f"sandbox-{self.order.id}-{self.order.generation}"

    @property
    def ended(self) -> bool:
        return self.record.report is not None and self.record.report.outcome is not Outcome.RUNNING

    async def channel(self) -> Channel:
        await self._reachable.wait()
        if self.machine is None:
            raise StreamError("not_running", "The sandbox is not running.")
        return self.machine.channel

    def start(self) -> None:
        self._life = asyncio.create_task(self._live(self._begin))

    def adopt(self) -> None:
        self._life = asyncio.create_task(self._live(self._take_over))

    def want_pause(self, number: int | None) -> None:
        self.wanted_pause = number
        self._wish_changed.set()

    def report_of(self, outcome: Outcome, **details: object) -> Report:
        return Report.model_validate({"generation": self.order.generation, "outcome": outcome, **details})

    async def stop(self, grace_seconds: float = 0) -> None:
        """Destroy the VM and its disk, and keep the logs. With a grace, its commands first get SIGTERM."""
        if grace_seconds:
            self.want_pause(None)  # It must run to hear a signal.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(grace_seconds):
                    with contextlib.suppress(StreamError):  # Its main command's exit may come first.
                        await (await self.channel()).call("terminate")
                    if self._life and self.order.spec.command:  # For its last lines and its status.
                        await asyncio.wait([self._life])
        if self._life:
            self._life.cancel()
            await asyncio.wait([self._life])
        await self._tear_down()

    async def remove(self) -> None:
        await self.stop()
        await finish(shutil.rmtree, self.record.folder, True)

    def remember(self, report: Report) -> Report:
        self.record.report = report
        with contextlib.suppress(OSError):  # The report matters more than a record on a full disk.
            self.record.save()
        log.info("Sandbox %s is %s %s", self.order.id, report.outcome, report.reason)
        return report

    async def conclude(self, report: Report) -> None:
        await self._services.control.report(self.order.id, self.remember(report))

    async def _live(self, begin: Callable[[], Awaitable[Report | None]]) -> None:
        try:
            ending = await begin()
            while ending is None:
                if (ending := await self._run_until_paused()) is None:
                    await self._pause()
        except Exception as error:
            if not isinstance(error, NodeError | OSError | Unreachable):
                log.exception("Sandbox %s failed", self.order.id)
            outcome = Outcome.LOST if self.record.report else Outcome.START_FAILED
            ending = self.report_of(outcome, reason="NodeError", message=str(error))
        while True:  # Its room is held until this has worked.
            try:
                await self._tear_down()
                break
            except NodeError as error:
                log.warning("Cannot remove sandbox %s yet: %s", self.order.id, error)
                await asyncio.sleep(TEARDOWN_RETRY_SECONDS)
        await self.conclude(ending)

    def _make_machine(self, slot: Slot, snapshot: Snapshot) -> Machine:
        self._services.snapshots.hold(snapshot, self.order.id)
        self.record.slot, self.record.snapshot = slot.number, snapshot.folder
        domain = Domain(
            name=self.domain_name,
            folder=self.record.folder,
            slot=slot,
            cpus=self.order.saved.cpus if self.order.saved else vm_cpus(self.order.spec.limits),
            memory=sizes.vm_memory(self.order.spec.limits),
            image=snapshot.image,
            memory_file=snapshot.memory,
            clone_of_disk=snapshot.disk,
            sandbox=(self.order.id, self.order.generation),
        )
        self.machine = Machine(self._services.host, domain, self.logs["console"])
        return self.machine

    async def _begin(self) -> Report | None:
        spec, saved, snapshots = self.order.spec, self.order.saved, self._services.snapshots
        layout.make_folder(self.record.folder)
        if saved:
            fetch = functools.partial(
                saving.fetch_base, saved.base, sizes.vm_memory(spec.limits), self._store
            )
            snapshot = await snapshots.get_base(saved.base, fetch)
        else:
            snapshot = await snapshots.get(spec.template, spec.limits)
        machine = self._make_machine(self._services.host.network.reserve(), snapshot)
        self.record.save()
        async with machine.starting(RESUME_SECONDS if saved else START_SECONDS):
            if saved:
                await starting.resume(machine, saved, self._store, self.logs["main"])
            else:
                await starting.clone(machine, spec, snapshot, snapshots)
                if spec.command and (refusal := await self._start_main(machine.channel)):
                    return refusal
        self._reachable.set()
        await self.conclude(self.report_of(Outcome.RUNNING, address=machine.domain.slot.address))
        return None

    async def _start_main(self, channel: Channel) -> Report | None:
        try:
            await channel.call("start_main", command=self.order.spec.command)
        except StreamError as error:
            if not (status := SHELL_STATUS.get(error.code)):
                raise
            return self.report_of(Outcome.EXITED, reason="CannotRun", message=error.message, exit_code=status)
        return None

    async def _take_over(self) -> None:
        assert self.record.slot
        assert self.record.snapshot
        machine = self._make_machine(Slot(self.record.slot), Snapshot(self.record.snapshot))
        if saved := self.record.saved:  # Running on would repeat work, if that state is the one that resumes.
            await self._until(lambda: self.wanted_pause != saved.pause)
        await self._reconnect(machine)

    async def _reconnect(self, machine: Machine) -> None:
        """With no time limit: a guest that is slow to answer still runs."""
        self._reachable.clear()
        if self.record.saved:
            self.record.saved = None
            with contextlib.suppress(OSError):
                self.record.save()
        async with machine.starting(None):
            await machine.take_over()
            await starting.wake(machine)
        self._reachable.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._wish_changed.clear()
            await self._wish_changed.wait()

    async def _run_until_paused(self) -> Report | None:
        """Returns how it ended, or None when it is to be paused and its log is complete."""
        assert self.machine
        machine, main_log = self.machine, self.logs["main"] if self.order.spec.command else None
        settled = (None, self.pause_report.pause if self.pause_report else None)
        watch = asyncio.create_task(until_it_ends(machine, main_log))
        try:
            await race(asyncio.wait([watch]), self._until(lambda: self.wanted_pause not in settled))
            if (
                watch.done() and watch.result() is None
            ):  # The guest let go unasked; its log waits for a pause.
                await self._until(lambda: self.wanted_pause not in settled)
            with contextlib.suppress(StreamError, TimeoutError):  # A frozen guest is paused all the same.
                async with asyncio.timeout(DETACH_SECONDS):
                    if not watch.done():
                        await machine.channel.call("detach")
                    if main_log:
                        await asyncio.wait([watch])
            return self.report_of(**ending) if watch.done() and (ending := watch.result()) else None
        finally:
            watch.cancel()

    async def _pause(self) -> None:
        """Save the VM, and keep it stopped. Once the control plane has the state, it orders the teardown.

        Until then nothing is lost: if the save fails or is called off, this returns with the VM running.
        """
        assert self.machine
        assert self.record.snapshot
        machine, snapshot, number = self.machine, Snapshot(self.record.snapshot), self.wanted_pause

        async def tell(report: Report) -> None:
            self.pause_report = report
            await self._services.control.report(self.order.id, report)

        async def save() -> None:
            self._reachable.clear()
            machine.channel.refuse(PAUSED)
            state = await saving.save(machine, snapshot, self.logs["main"], self._store)
            self.record.saved = self.report_of(Outcome.SAVED, pause=number, saved=state)
            self.record.save()
            await tell(self.record.saved)
            await asyncio.Event().wait()

        try:
            if number is not None:
                await race(save(), self._until(lambda: self.wanted_pause != number))
        except (NodeError, OSError, Unreachable) as error:
            await tell(self.report_of(Outcome.PAUSE_FAILED, pause=number, message=str(error)))
        await self._reconnect(machine)

    async def _tear_down(self) -> None:
        machine, self.machine = self.machine, None
        self._reachable.set()
        try:
            if machine:
                await machine.destroy()
        except NodeError:
            self.machine = machine
            raise
        self._services.snapshots.release(self.order.id)
        (self.record.folder / "disk.qcow2").unlink(missing_ok=True)
        for stored in self.logs.values():
            stored.end()
