"""Runs a sandbox's VM, and interrupts it for a pause, a snapshot, a checkpoint or the fence."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, TypeVar

from cubenode.control_plane.control import Interrupted, Unreachable
from cubenode.errors import NodeError
from cubenode.sandboxes import probes
from cubenode.sandboxes.monitoring import Monitor
from cubenode.sandboxes.services import Services
from cubenode.sandboxes.stopping import terminate
from cubenode.sandboxes.watching import Ending, detach, ended, until_it_ends
from cubenode.threads import finish
from cubenode.vm.machine import Machine
from cubenode.vm.waking import wake
from cubespec.messages import Outcome, Report
from cubespec.racing import race
from cubespec.reasons import Reason
from cubespec.streams import StreamError

if TYPE_CHECKING:
    from cubenode.sandboxes.sandbox import Sandbox

T = TypeVar("T")
PAUSED = StreamError("paused", "The sandbox is being paused. Its commands go on when it resumes.")


class Runner:
    def __init__(self, sandbox: "Sandbox", services: Services) -> None:
        self._sandbox, self._services, self._saver = sandbox, services, sandbox.saver
        self.monitor = Monitor(sandbox)
        self.reachable = asyncio.Event()  # Its agent takes calls, or it has ended.
        self.is_fenced = False
        self._was_stopped = False  # By the fence, and it has not been let run since.
        self._goal_changed = asyncio.Event()

    def note_new_goal(self) -> None:
        self._goal_changed.set()

    def is_running(self) -> bool:
        is_pausing = self._pause_to_make() is not None and not self._saver.asked.keeps_running
        return bool(self._sandbox.machine) and self.reachable.is_set() and not (is_pausing or self.is_fenced)

    async def confine(self, machine: Machine) -> None:
        """Apply its CPU limit. That waits until it runs, since a small share would make a start slow."""
        sandbox, confinement = self._sandbox, self._services.confinement
        await finish(confinement.confine, sandbox.name, machine.pid, sandbox.order.spec)
        if sandbox.record.spare:
            confinement.release(sandbox.record.spare)

    async def reconnect(self, machine: Machine) -> None:
        """Connect to its agent again, with no time limit: a guest that is slow to answer still runs."""
        self.reachable.clear()
        self._was_stopped = False
        while True:
            await self._wait_while_fenced(machine)
            self._sandbox.set_metering(True)
            if self._sandbox.record.saved:
                self._sandbox.record.saved = None
                self._sandbox.record.save_if_possible()
            self._saver.let_go()
            await self._saver.map_saved_memory(machine)
            if not self.is_fenced and await self.unless_fenced(self._wake(machine)):
                break
        self.reachable.set()
        await self.confine(machine)

    async def _wake(self, machine: Machine) -> bool:
        order = self._sandbox.order
        async with machine.starting(None):
            await machine.take_over()
            await wake(machine, order.id, order.spec, lease_seconds=order.lease_seconds)
        return True

    async def _wait_while_fenced(self, machine: Machine) -> None:
        if self.is_fenced:
            self._sandbox.set_metering(False)
            await machine.stand_still()
            await self.until(lambda: not self.is_fenced)

    async def after_its_end(self, collect: Callable[[], Coroutine[None, None, Report]]) -> Report:
        """Other processes outlive the main command, so the fence still stops the VM.

        Reading from a VM that stands still would time out, so `collect` is cancelled and later begun again.
        """
        while True:
            if (machine := self._sandbox.machine) and (self.is_fenced or self._was_stopped):
                self._was_stopped = False
                with contextlib.suppress(NodeError):  # The VM may have ended too.
                    await self._wait_while_fenced(machine)
                    await machine.carry_on()
                    self._sandbox.set_metering(True)
                    continue
                machine = None
            if report := await (self.unless_fenced(collect()) if machine else collect()):
                return report

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._goal_changed.clear()
            await self._goal_changed.wait()

    async def unless_fenced(self, work: Coroutine[None, None, T]) -> T | None:
        """None if the fence closes first, which cancels the work."""
        results: list[T] = []

        async def do() -> None:
            results.append(await work)

        await race(do(), self.until(lambda: self.is_fenced))
        return results[0] if results else None

    async def run_until_saved(self) -> Report | None:
        """Returns how it ended, or None when it runs on after a save or a standstill."""
        sandbox = self._sandbox
        assert sandbox.machine
        machine, main_log = sandbox.machine, sandbox.logs["main"] if sandbox.order.spec.command else None
        watch = asyncio.create_task(until_it_ends(machine, main_log))
        try:
            number = await self._run_until_due(machine, watch)
            leaves = number is not None and not self._saver.asked.keeps_running
            if leaves or self._was_stopped or watch.done():
                self.monitor.stop()
            if not self._was_stopped:
                self._services.confinement.relax(sandbox.name)
                self.monitor.note_save(is_over=False)
                detaching = detach(machine, watch, keeps_streams=not leaves, has_log=bool(main_log))
                await race(detaching, self._stop_when_fenced(machine))
            if watch.done() and (ending := watch.result()):
                return sandbox.report_of(**ending)
        except probes.Unhealthy as fault:
            with contextlib.suppress(StreamError, TimeoutError):
                async with asyncio.timeout(sandbox.order.spec.grace_period):
                    await race(
                        terminate(machine.channel, sandbox.order.spec), self._stop_when_fenced(machine)
                    )
            return sandbox.report_of(Outcome.EXITED, reason=Reason.UNHEALTHY, message=str(fault))
        finally:
            watch.cancel()
        if not (leaves or self._was_stopped):
            save = self._saver.checkpoint(machine) if number is None else self._snapshot(machine, number)
            await race(save, self._stop_when_fenced(machine))
        self.monitor.note_save(is_over=True)
        if leaves or self._was_stopped:
            self.monitor.stop()
            await self._pause(machine, None if self._was_stopped else number)
        else:
            await self.confine(machine)
        return None

    async def _stop_when_fenced(self, machine: Machine) -> None:
        """At once, since what goes on beside this may take long to be cancelled."""
        await self.until(lambda: self.is_fenced)
        self._was_stopped = True
        with contextlib.suppress(NodeError):  # It may have ended.
            await machine.stand_still()

    def _pause_to_make(self) -> int | None:
        wanted, last = self._sandbox.wanted_pause, self._sandbox.pause_report
        return None if last and last.pause == wanted else wanted

    async def _run_until_due(self, machine: Machine, watch: "asyncio.Task[Ending | None]") -> int | None:
        """Until it ends, is fenced or is to be saved. Returns the number of the pause, if any."""
        number = None

        async def until_save_is_due() -> None:
            nonlocal number
            checkpoint = asyncio.create_task(self._saver.until_checkpoint_is_due())
            checkpoint.add_done_callback(lambda _: self._goal_changed.set())
            try:
                while True:
                    await self.until(lambda: checkpoint.done() or self._pause_to_make() is not None)
                    await self._saver.compact(machine)
                    number = self._pause_to_make()
                    if number is None or not self._saver.asked.only_if_idle:
                        if number is not None or checkpoint.done():
                            return
                    elif await self._sandbox.idleness.check(machine.channel):
                        return
                    else:
                        await self._tell(
                            self._sandbox.report_of(Outcome.PAUSE_FAILED, pause=number, reason=Reason.BUSY)
                        )
            finally:
                checkpoint.cancel()

        await race(
            self.monitor.until_it_fails(machine),
            ended(watch),
            until_save_is_due(),
            self._stop_when_fenced(machine),
        )
        return number

    async def _tell(self, report: Report) -> bool:
        self._sandbox.pause_report = report
        return await self._services.control.report(self._sandbox.order.id, report)

    async def _snapshot(self, machine: Machine, number: int) -> None:
        try:
            held = await self._saver.save_in_passing(machine)
        except (NodeError, OSError) as error:
            await self._tell(self._sandbox.report_of(Outcome.PAUSE_FAILED, pause=number, message=str(error)))
        else:
            if await self._tell(self._sandbox.report_of(Outcome.SAVED, pause=number, held=held)):
                self._saver.let_go()

    async def _pause(self, machine: Machine, number: int | None) -> None:
        """Save the VM, and keep it stopped. Once the control plane has the report, it orders the teardown.

        Until then nothing is lost: if the save fails or is called off, this returns with the VM running.
        """

        async def save(number: int) -> None:
            self.reachable.clear()
            machine.channel.refuse(PAUSED)
            self._sandbox.set_metering(False)
            self._sandbox.record.saved = await self._saver.save_to_leave(machine, number)
            self._sandbox.record.save()
            await self._tell(self._sandbox.record.saved)
            await asyncio.Event().wait()

        try:
            if number is not None and not self.is_fenced:
                await race(save(number), self.until(lambda: self._sandbox.wanted_pause != number))
        except (NodeError, OSError, Unreachable) as error:
            reason = Reason.CONTROL_PLANE_AWAY if isinstance(error, Interrupted) else Reason.NONE
            await self._tell(
                self._sandbox.report_of(Outcome.PAUSE_FAILED, pause=number, reason=reason, message=str(error))
            )
        await self.reconnect(machine)
