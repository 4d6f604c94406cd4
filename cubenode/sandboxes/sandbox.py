"""The life of one placement of a sandbox on this node."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import shutil
from collections.abc import Awaitable, Callable

from cubenode.control_plane.control import Unreachable
from cubenode.control_plane.store import Store
from cubenode.errors import NodeError, Unable
from cubenode.host.usage import disk_is_full
from cubenode.logs import Log
from cubenode.network import Slot
from cubenode.network.occupants import Occupant
from cubenode.sandboxes.configuring import Configuring
from cubenode.sandboxes.idleness import Idleness
from cubenode.sandboxes.meter import Meter
from cubenode.sandboxes.records import Record
from cubenode.sandboxes.restarts import Carryover
from cubenode.sandboxes.results import ResultSaver
from cubenode.sandboxes.running import Runner
from cubenode.sandboxes.saver import Saver
from cubenode.sandboxes.services import Services as Services
from cubenode.sandboxes.setup import SetUp
from cubenode.sandboxes.stopping import GracePeriod, terminate
from cubenode.sandboxes.teardown import Teardown
from cubenode.threads import finish, uninterrupted
from cubenode.vm.channel import Channel
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot
from cubenode.warm_pools.spare import Spare
from cubespec.logs import current_sandbox
from cubespec.messages import Consumption, Order, Outcome, Report
from cubespec.racing import race, together
from cubespec.reasons import Reason
from cubespec.streams import StreamError
from cubespec.version import FIRST_RELEASE

TEARDOWN_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class Sandbox:
    def __init__(self, record: Record, services: Services) -> None:
        self.record = record
        self.machine: Machine | None = None
        self.logs = {name: Log(record.folder / f"{name}.log") for name in ("main", "console")}
        # The number of the pause that the control plane asks for, and how the last one went.
        self.wanted_pause = record.saved.pause if record.saved else None
        self.pause_report = record.saved
        self.carryover = Carryover(record.order.id)
        self.restarts_here = False  # The control plane has said so, whatever the restart policy is.
        self._services = services
        self.store = Store(services.control, f"sandboxes/{self.order.id}")
        self.configuring = Configuring(self.order.id, self.order.spec, services.control)
        self.saver, self.idleness = Saver(self, services), Idleness(self.order.spec)
        self.results = ResultSaver(self, services.control)
        self._runner = Runner(self, services)
        self._life: asyncio.Task[None] | None = None
        self._winding_down: asyncio.Task[None] | None = None
        self._grace_period = GracePeriod()
        self.agent_version = record.report.agent_version if record.report else FIRST_RELEASE
        self._results_are_wanted = self._has_exited = False

    @property
    def order(self) -> Order:
        return self.record.order

    @property
    def name(self) -> str:
        return f"sandbox-{self.order.id}-{self.order.generation}"

    @property
    def domain_name(self) -> str:
        return self.record.spare or self.name

    @property
    def ended(self) -> bool:
        return self.record.report is not None and self.record.report.outcome is not Outcome.RUNNING

    @property
    def has_run(self) -> bool:
        report = self.record.report
        return report is not None and report.outcome not in (Outcome.REFUSED, Outcome.START_FAILED)

    @property
    def ready(self) -> bool:
        return self.record.report is not None and self.record.report.ready

    @property
    def is_idle(self) -> bool:
        return self.record.report is not None and self.record.report.is_idle

    @property
    def pid(self) -> int | None:
        """Its QEMU's, once it has started."""
        return self._vm_pid if self.record.report else None

    async def channel(self) -> Channel:
        await self._runner.reachable.wait()
        if self.machine is None:
            raise StreamError("not_running", "The sandbox is not running.")
        return self.machine.channel

    def log(self, source: str) -> Log:
        return self.carryover.previous_log() if source == "previous" else self.logs[source]

    def start(self) -> None:
        self._life = asyncio.create_task(self._live(self._set_up))

    def adopt(self) -> None:
        self._life = asyncio.create_task(self._live(self._take_over))

    def want_pause(self, number: int | None) -> None:
        self.wanted_pause = number
        if number is None and not self.record.saved and self.pause_report and self.pause_report.held:
            self.saver.let_go(self.pause_report.held.name)  # The answer to a snapshot's report was lost.
        self._runner.note_new_goal()

    def fence(self, is_fenced: bool) -> None:
        if is_fenced != self._runner.is_fenced and not self.ended:
            log.warning(
                "Sandbox %s %s",
                self.order.id,
                "stands still, as it may be started elsewhere" if is_fenced else "carries on",
                extra={"sandbox": self.order.id},
            )
        self._runner.is_fenced = is_fenced
        self._runner.note_new_goal()

    def note_acknowledged(self) -> None:
        if not self.record.is_acknowledged:
            self.record.is_acknowledged = True
            self.record.save_if_possible()

    async def change_network(self, order: Order) -> None:
        """Also takes the other parts of an order that can change while it runs."""
        self.record.network.policy = order.spec.network
        if self.machine:
            await self._services.host.network.govern(self.machine.domain.slot, self.record.network)
        if self.machine and not self.ended and (order.spec.takes_values or self.order.spec.takes_values):
            await self.configuring.fetch()
            if self._runner.is_running():
                await self.configuring.update(self.machine.channel)
        changed = order.model_dump(include={"network_changes", "replaced_after", "lease_seconds"})
        changed["spec"] = self.order.spec.model_copy(
            update=order.spec.model_dump(include={"grace_period", "takes_values"})
        )
        self.record.order = self.order.model_copy(update=changed)
        self.record.save_if_possible()

    def report_of(self, outcome: Outcome, **details: object) -> Report:
        known = {"generation": self.order.generation, "agent_version": self.agent_version}
        return Report.model_validate({**known, "consumed": self.consumed(), "outcome": outcome, **details})

    @property
    def _vm_pid(self) -> int | None:
        with contextlib.suppress(OSError):
            return self.machine.pid if self.machine else None
        return None

    def consumed(self) -> Consumption | None:
        if not (meter := self.record.meter):
            return None
        meter.update(self._vm_pid) if self.machine else meter.forget_reading()
        return meter.consumption(self.order.generation)

    def set_metering(self, runs: bool) -> None:
        if meter := self.record.meter:
            meter.start(self._vm_pid) if runs else meter.stop(self._vm_pid)

    def ask_to_end(self, grace_seconds: float) -> "asyncio.Task[None]":
        """Signal its commands, once. The task ends when the VM can go. A later call may shorten the grace."""
        self._grace_period.allow(grace_seconds)
        self._winding_down = self._winding_down or asyncio.create_task(self._wind_down())
        return self._winding_down

    async def _wind_down(self) -> None:
        async def end_by_itself() -> None:
            with contextlib.suppress(StreamError):  # Its main command's exit may come first.
                await terminate(await self.channel(), self.order.spec)
            if self._life and self.order.spec.command:  # For its last lines and its status.
                await asyncio.wait([self._life])

        self.want_pause(None)  # It must run to hear a signal.
        await race(end_by_itself(), self._grace_period.run_out())
        if self.restarts_here and (
            why := await self.carryover.save_empty_dirs(self.machine, self.order.spec)
        ):
            log.warning("Sandbox %s loses its emptyDir. %s", self.order.id, why)
        if self._results_are_wanted and self.has_run:
            await race(self._save_results(), self._runner.until(lambda: not self._results_are_wanted))

    def want_results(self, are_wanted: bool) -> None:
        """Whether the stop that is ordered leaves it finished, and not deleted or queued."""
        self._results_are_wanted = are_wanted
        self._runner.note_new_goal()

    async def _save_results(self) -> None:
        if self._life:
            if not self._has_exited:
                self._life.cancel()
            await asyncio.wait([self._life])
        await self.results.save(has_failed=True)

    async def stop(self, grace_seconds: float = 0) -> None:
        """Destroy the VM and its disk, and keep the logs."""
        if grace_seconds:
            await self.ask_to_end(grace_seconds)
        if self._winding_down:
            self._winding_down.cancel()
            await asyncio.wait([self._winding_down])
        if self._life:
            self._life.cancel()
            await asyncio.wait([self._life])
        await self._tear_down()

    async def remove(self) -> None:
        await self.stop()
        await finish(shutil.rmtree, self.record.folder, True)

    def remember(self, report: Report) -> Report:
        self.record.report = report
        self.record.save_if_possible()
        log.info("Sandbox %s is %s %s", self.order.id, report.outcome, report.reason)
        return report

    async def conclude(self, report: Report) -> None:
        if await self._services.control.report(self.order.id, self.remember(report)):
            self.note_acknowledged()

    async def _live(self, begin: Callable[[], Awaitable[Report | None]]) -> None:
        current_sandbox.set(self.order.id)
        try:
            ending = await begin()
            while ending is None:
                ending = await self._runner.run_until_saved()
        except Exception as error:
            if not isinstance(error, NodeError | OSError | Unreachable):
                log.exception("Sandbox %s failed", self.order.id)
            # A store that is down, or a disk that is full, is no fault of the sandbox, which keeps trying.
            is_blameless = isinstance(error, Unreachable | Unable) or disk_is_full()
            not_started = Outcome.REFUSED if is_blameless else Outcome.START_FAILED
            outcome = Outcome.LOST if self.record.report else not_started
            ending = self.report_of(outcome, reason=Reason.NODE_ERROR, message=str(error))
        if ending.outcome in (Outcome.EXITED, Outcome.LOST):
            self._has_exited = True
            ending = ending.model_copy(update={"is_unasked": self._winding_down is None})
            ending = await self._runner.after_its_end(functools.partial(self._collect, ending))
        while True:  # Its room is held until this has worked.
            try:
                await self._tear_down()
                break
            except NodeError as error:
                log.warning("Cannot remove sandbox %s yet: %s", self.order.id, error)
                await asyncio.sleep(TEARDOWN_RETRY_SECONDS)
        await self.conclude(ending)

    async def _collect(self, ending: Report) -> Report:
        ending = await self._prepare_for_restart(ending)
        results = await self.results.save(has_failed=ending.exit_code != 0)
        return ending.model_copy(update={"results": results})

    async def _prepare_for_restart(self, ending: Report) -> Report:
        policy = self.order.spec.restart_policy
        by_policy = policy == "Always" or (policy == "OnFailure" and ending.exit_code != 0)
        if not (self.restarts_here if self._winding_down else by_policy):
            self.carryover.forget_empty_dirs()
        elif why := await self.carryover.save_empty_dirs(self.machine, self.order.spec):
            return ending.model_copy(update={"message": f"{ending.message} Its emptyDir is lost. {why}"})
        return ending

    def make_machine(self, slot: Slot, snapshot: Snapshot, cpu_model: str | None = None) -> Machine:
        domain = snapshot.clone_domain(self.domain_name, self.record.folder, slot, self.order.spec.limits)
        domain = dataclasses.replace(domain, sandbox=(self.order.id, self.order.generation))
        if self.order.saved and not self.order.from_disk:
            domain = dataclasses.replace(domain, cpus=self.order.saved.cpus, cpu_model=cpu_model)
        return self._own(Machine(self._services.host, domain, self.logs["console"]), snapshot)

    def claim(self, spare: Spare) -> Machine:
        self.record.spare = spare.name
        machine = self._own(spare.machine, spare.snapshot)
        spare.hand_over()
        machine.move_to(self.record.folder, self.logs["console"])
        return machine

    def _own(self, machine: Machine, snapshot: Snapshot) -> Machine:
        self.machine, slot = machine, machine.domain.slot
        self._services.snapshots.hold(snapshot, self.order.id)
        self.record.slot, self.record.snapshot = slot.number, snapshot.folder
        self._services.volumes.grant(slot, self.order.spec.mounts)
        self._services.host.network.watch(slot, self.record.save_if_possible)
        self.configuring.occupant = Occupant(
            self.order, slot, self.record.network, self._runner.is_running, note_use=self.idleness.note_use
        )
        self._services.host.network.occupants[slot.address] = self.configuring.occupant
        return machine

    async def _set_up(self) -> Report | None:
        order, set_up = self.order, SetUp(self, self._services)
        if not (machine := await self._runner.unless_fenced(set_up.run())):
            raise Unable("The node lost contact with the control plane during the start.")
        if set_up.cannot_run:
            status, message = set_up.cannot_run
            return self.report_of(Outcome.EXITED, reason=Reason.CANNOT_RUN, message=message, exit_code=status)
        self.record.meter = Meter()
        self.set_metering(True)
        self._runner.monitor.is_fresh = not set_up.resumes
        self.carryover.forget_empty_dirs()
        self.idleness.note_use()
        self._runner.reachable.set()
        ready, is_spare = (
            not (order.spec.probes.startup or order.spec.probes.readiness),
            bool(self.record.spare),
        )
        report = self.report_of(
            Outcome.RUNNING, address=machine.domain.slot.address, ready=ready, is_from_pool=is_spare
        )
        await together(self._runner.confine(machine), self._runner.unless_fenced(self.conclude(report)))
        if is_spare:
            with contextlib.suppress(NodeError):  # It may have ended, which is noticed next.
                await machine.mark_as(order.id, order.generation)
        return None

    async def _take_over(self) -> None:
        assert self.record.slot
        assert self.record.snapshot
        machine = self.make_machine(Slot(self.record.slot), Snapshot(self.record.snapshot))
        if saved := self.record.saved:  # Running on would repeat work, if that state is the one that resumes.
            await self._runner.until(lambda: self.wanted_pause != saved.pause)
        await self._runner.reconnect(machine)

    async def _tear_down(self) -> None:
        self._runner.monitor.stop()
        if self.machine:
            self.set_metering(False)
        machine, self.machine = self.machine, None
        self._runner.reachable.set()
        try:
            await uninterrupted(Teardown(self, self._services, machine).run())
        except NodeError:
            self.machine = machine
            raise
