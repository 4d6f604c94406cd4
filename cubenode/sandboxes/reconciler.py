"""Brings each sandbox on this node to the state that the control plane's database asks for.

A nudge carries only a hint. The order is fetched afterwards, one at a time for each sandbox, so nudges that
are lost, doubled or out of order can never bring back an older order.
"""

import asyncio
import logging
from collections.abc import Iterable

from cubenode.config import NodeConfig
from cubenode.control_plane.control import ControlPlane, Disowned, Unreachable
from cubenode.host import room
from cubenode.network import Guest
from cubenode.sandboxes import restarts
from cubenode.sandboxes.fencing import Fence
from cubenode.sandboxes.records import Record, guests_of
from cubenode.sandboxes.sandbox import Sandbox, Services
from cubenode.threads import finish
from cubespec.logs import current_sandbox
from cubespec.messages import Assignment, Goal, Order, Outcome, Report, SandboxSpec
from cubespec.reasons import Reason

log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, config: NodeConfig, control: ControlPlane, services: Services) -> None:
        self._config = config
        self._control = control
        self._services = services
        self._dirty: set[str] = set()
        self._working: dict[str, asyncio.Task[None]] = {}
        self._stopping = False
        self._pruner = restarts.Pruner()
        self.sandboxes: dict[str, Sandbox] = {}
        self.starts = 0
        self.fence = Fence(self.sandboxes.values())
        services.pools.occupants = self._occupants

    async def recover(self, records: Iterable[Record]) -> None:
        """Adopt the VMs that were running, and destroy every other."""
        host = self._services.host
        domains = await finish(host.hypervisor.names)
        adopted = []
        for record in records:
            sandbox = Sandbox(record, self._services)
            if record.report is None:  # Half started, so it is started again.
                await sandbox.remove()
                continue
            self.sandboxes[record.order.id] = sandbox
            if not sandbox.ended and sandbox.domain_name in domains:
                adopted.append(sandbox)
                continue
            await sandbox.stop()
            if not sandbox.ended:
                message = "The VM was gone when its node started again."
                sandbox.remember(
                    sandbox.report_of(Outcome.LOST, reason=Reason.NODE_RESTARTED, message=message)
                )
        for stray in domains - {sandbox.domain_name for sandbox in adopted}:
            await finish(host.hypervisor.destroy, stray)
        await host.network.prepare(guests_of(sandbox.record for sandbox in adopted))
        self._services.confinement.tidy()
        self.fence.check()
        for sandbox in adopted:
            sandbox.adopt()
        self._services.held.upload_all(but=(it.saver.unreported for it in adopted))

    def nudge(self, sandbox_id: str) -> None:
        if self._stopping:
            return
        self._dirty.add(sandbox_id)
        if sandbox_id not in self._working:
            self._working[sandbox_id] = asyncio.create_task(self._work(sandbox_id))

    async def settle(self, sandbox_id: str) -> None:
        """Nudge, and wait until that has been worked off."""
        self.nudge(sandbox_id)
        if working := self._working.get(sandbox_id):
            await asyncio.wait([working])

    def compare(self, assignments: Iterable[Assignment]) -> None:
        """Repair whatever a lost nudge or report left different."""
        wanted = {assignment.id: assignment for assignment in assignments}
        for sandbox_id in wanted.keys() | self.sandboxes.keys():
            if not _agree(wanted.get(sandbox_id), self.sandboxes.get(sandbox_id)):
                self.nudge(sandbox_id)
        running = {name for name, sandbox in self.sandboxes.items() if not sandbox.ended}
        self._pruner.prune(wanted.keys() | self.sandboxes.keys(), running)

    async def _work(self, sandbox_id: str) -> None:
        current_sandbox.set(sandbox_id)
        while sandbox_id in self._dirty and not self._stopping:
            self._dirty.remove(sandbox_id)
            try:
                await self._reconcile(sandbox_id)
            except Unreachable as error:
                log.warning("Sandbox %s waits for the next heartbeat: %s", sandbox_id, error)
            except Exception:
                log.exception("Cannot reconcile sandbox %s", sandbox_id)
        del self._working[sandbox_id]

    async def _reconcile(self, sandbox_id: str) -> None:
        try:
            order = await self._control.order(sandbox_id)
        except Disowned:
            order = None
        local = self.sandboxes.get(sandbox_id)
        if local and (not order or order.generation != local.order.generation):
            if order and not order.has_state and local.has_run:
                local.carryover.keep_log(local.logs["main"].contents())
            await local.remove()
            del self.sandboxes[sandbox_id]
            local = None
        if order and local and order.network_changes != local.order.network_changes:
            await local.change_network(order)
        if order is None or _agree(order, local):
            return
        if local is None:
            report = self._begin(order)
        elif order.goal in (Goal.STOP, Goal.KEEP_LOGS):
            local.restarts_here = order.restarts_here
            local.want_results(saves := order.is_last and order.spec.keeps_results)
            is_slow = order.grace_seconds or order.restarts_here or saves
            if is_slow and not (ending := local.ask_to_end(order.grace_seconds)).done():
                ending.add_done_callback(lambda _: self.nudge(sandbox_id))
                return  # Not waited for, since a later order may cut it short.
            await local.stop()
            if order.goal is Goal.STOP and not (order.restarts_here or order.is_requeued):
                local.carryover.forget_empty_dirs()
            report = local.record.report
            if not (saves and report and report.outcome is Outcome.EXITED):  # That one may have been lost.
                report = local.remember(local.report_of(Outcome.STOPPED, results=local.results.saved))
        elif order.goal is Goal.START or local.ended:
            report = local.record.report
        else:
            local.saver.asked = order
            local.want_pause(order.pause if order.goal is Goal.PAUSE else None)
            settled = local.pause_report and local.pause_report.pause == local.wanted_pause
            report = local.pause_report if settled else None
            if order.goal is Goal.RUN and (order.ready, order.is_idle) != (local.ready, local.is_idle):
                report = local.record.report
        if report:
            await self._control.report(sandbox_id, report)

    def _begin(self, order: Order) -> Report | None:
        """Start a sandbox that is not here, or say why it will not be."""
        if order.goal is Goal.STOP:
            return Report(generation=order.generation, outcome=Outcome.STOPPED)
        if order.goal in (Goal.RUN, Goal.PAUSE):
            text = "Its node no longer has it."
            # As when the machine was wiped and joined again, which is what checkpoints are for.
            reason = Reason.NODE_ERROR if order.spec.checkpoint_every else Reason.VM_STOPPED
            return Report(generation=order.generation, outcome=Outcome.LOST, reason=reason, message=text)
        if lacking := room.lacking(self._config, order.spec, self._occupants()):
            text = f"The node has too little {lacking} left."
            return Report(generation=order.generation, outcome=Outcome.REFUSED, message=text)
        self.sandboxes[order.id] = Sandbox(
            Record(order=order, network=Guest(policy=order.spec.network)), self._services
        )
        self.sandboxes[order.id].start()
        self.starts += 1
        return None

    def _occupants(self) -> list[SandboxSpec]:
        return [sandbox.order.spec for sandbox in self.sandboxes.values() if not sandbox.ended]

    async def shut_down(self) -> None:
        self._stopping = True
        await asyncio.gather(*self._working.values())
        await asyncio.gather(*(self._stop(sandbox) for sandbox in self.sandboxes.values()))

    async def _stop(self, sandbox: Sandbox) -> None:
        await sandbox.stop()
        # One that had not started yet stays bound, and starts when the node is back.
        if sandbox.record.report and not sandbox.ended:
            message = "Its node was shut down."
            await sandbox.conclude(
                sandbox.report_of(Outcome.LOST, reason=Reason.NODE_SHUTDOWN, message=message)
            )


def _agree(wanted: Assignment | None, local: Sandbox | None) -> bool:
    if wanted is None or local is None:
        return local is None and (wanted is None or wanted.goal is Goal.KEEP_LOGS)
    if (wanted.generation, wanted.network_changes) != (local.order.generation, local.order.network_changes):
        return False
    is_known = (wanted.ready, wanted.is_idle) == (local.ready, local.is_idle)
    return {
        Goal.START: local.record.report is None,
        Goal.RUN: not local.ended and local.wanted_pause is None and is_known,
        Goal.PAUSE: False,
        Goal.STOP: False,
        Goal.KEEP_LOGS: local.ended,
    }[wanted.goal]
