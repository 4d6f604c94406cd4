"""Saves a running sandbox: for a pause, a snapshot or a checkpoint."""

import asyncio
import contextlib
import logging
import time
from typing import TYPE_CHECKING

from cubenode.errors import NodeError
from cubenode.sandboxes import saving
from cubenode.sandboxes.saving import Captured
from cubenode.sandboxes.services import Services
from cubenode.vm import layering
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot
from cubenode.vm.waking import wake
from cubespec.messages import HeldState, Outcome, Report
from cubespec.streams import StreamError

if TYPE_CHECKING:
    from cubenode.sandboxes.sandbox import Sandbox

UPLOAD_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


class Saver:
    def __init__(self, sandbox: "Sandbox", services: Services) -> None:
        self._sandbox, self._services = sandbox, services
        self.asked = sandbox.order  # The newest order, which says what a pause is for.
        saved = sandbox.record.saved
        self.unreported = saved.held.name if saved and saved.held else ""  # Its last held state.
        self._checkpoint, self._checkpointed_at = "", time.monotonic()

    def let_go(self, name: str = "") -> None:
        """The control plane has answered for a held state, by default the last. It is uploaded or dropped."""
        self._services.held.upload(name or self.unreported)

    async def until_checkpoint_is_due(self) -> None:
        """A slow store makes checkpoints rarer, and does not pile them up."""
        if not (every := self._sandbox.order.spec.checkpoint_every):
            await asyncio.Event().wait()
        await asyncio.sleep(self._checkpointed_at + (every or 0) - time.monotonic())
        while self._services.held.is_uploading(self._checkpoint):
            await asyncio.sleep(UPLOAD_POLL_SECONDS)

    async def compact(self, machine: Machine) -> None:
        try:
            await layering.compact_disk(machine, self._sandbox.order.spec.limits)
        except (NodeError, OSError) as error:
            log.warning("The disk of sandbox %s keeps its layers: %s", self._sandbox.order.id, error)

    async def _capture(self, machine: Machine, *, durably: bool = False) -> Captured:
        sandbox = self._sandbox
        assert sandbox.record.snapshot
        logs = {"log": sandbox.logs["main"].contents()}
        with contextlib.suppress(FileNotFoundError):
            logs["previous_log"] = sandbox.carryover.log.read_bytes()
        snapshot = Snapshot(sandbox.record.snapshot)
        return await saving.capture(machine, sandbox.order.spec, snapshot, logs, durably=durably)

    async def _hold(self, captured: Captured) -> HeldState:
        self.let_go()
        self.unreported = (held := await self._services.held.add(captured)).name
        return held

    async def save_to_leave(self, machine: Machine, number: int) -> Report:
        """The VM is left stopped."""
        captured = await self._capture(machine, durably=(is_held := self.asked.uploads_behind))
        if is_held:
            return self._sandbox.report_of(Outcome.SAVED, pause=number, held=await self._hold(captured))
        state = await saving.upload(captured, self._sandbox.store, self._services.parts, in_background=False)
        return self._sandbox.report_of(Outcome.SAVED, pause=number, saved=state)

    async def save_in_passing(self, machine: Machine) -> HeldState:
        """The VM stands still only while its changes are written, and its callers stay attached.

        If this is cancelled, it may be left stopped.
        """
        try:
            captured = await self._capture(machine)
        except (NodeError, OSError):
            await self._carry_on(machine)
            raise
        await self._carry_on(machine)
        return await self._hold(captured)

    async def _carry_on(self, machine: Machine) -> None:
        order = self._sandbox.order
        await self.map_saved_memory(machine)
        await machine.carry_on()
        with contextlib.suppress(StreamError):  # Its end is noticed next.
            await wake(machine, order.id, order.spec, moves=False, lease_seconds=order.lease_seconds)

    async def map_saved_memory(self, machine: Machine) -> None:
        try:
            await layering.map_saved_memory(machine)
        except (NodeError, OSError) as error:
            log.warning("Sandbox %s will save the same pages again: %s", self._sandbox.order.id, error)

    async def checkpoint(self, machine: Machine) -> None:
        sandbox = self._sandbox
        try:
            held = await self.save_in_passing(machine)
            report, self._checkpoint = sandbox.report_of(Outcome.CHECKPOINTED, held=held), held.name
        except (NodeError, OSError) as error:
            report = sandbox.report_of(Outcome.CHECKPOINTED, message=str(error))
        self._checkpointed_at = time.monotonic()
        await self._services.control.report(sandbox.order.id, report)
        self.let_go()
