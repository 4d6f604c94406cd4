"""What goes on beside a running sandbox: its probes, its files' updates, its idleness and its lease."""

import asyncio
import math
import time
from typing import TYPE_CHECKING

from cubenode.host.usage import unsaved_bytes
from cubenode.sandboxes import probes
from cubenode.sandboxes.lease import renew_lease
from cubenode.vm.machine import Machine
from cubespec.messages import Outcome
from cubespec.racing import together

if TYPE_CHECKING:
    from cubenode.sandboxes.sandbox import Sandbox


class Monitor:
    """It goes on through snapshots and checkpoints, so that they reset no count of failed probes."""

    def __init__(self, sandbox: "Sandbox") -> None:
        self._sandbox = sandbox
        self._task: asyncio.Task[None] | None = None
        self._saved_at = -math.inf
        self.is_fresh = False  # The main command has only just started, so the probes' delays apply.

    def note_save(self, *, is_over: bool) -> None:
        self._saved_at = time.monotonic() if is_over else math.inf

    async def until_it_fails(self, machine: Machine) -> None:
        """Starts it, if it is stopped. Cancelling this does not stop it."""
        task = self._task = self._task or asyncio.create_task(self._run(machine))
        await asyncio.wait([task])
        task.result()

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None

    async def _run(self, machine: Machine) -> None:
        sandbox, spec, channel = self._sandbox, self._sandbox.order.spec, machine.channel

        async def tell(ready: bool, is_idle: bool, message: str = "") -> None:
            if (ready, is_idle) != (sandbox.ready, sandbox.is_idle):
                cost = unsaved_bytes(machine.pid, sandbox.record.folder) if is_idle else 0
                news = {"ready": ready, "is_idle": is_idle, "unsaved_bytes": cost, "message": message}
                await sandbox.conclude(
                    sandbox.report_of(Outcome.RUNNING, address=machine.domain.slot.address, **news)
                )

        delayed, self.is_fresh = self.is_fresh, False
        await together(
            probes.watch(
                spec.probes,
                channel,
                lambda ready, why: tell(ready, sandbox.is_idle, why),
                delayed=delayed,
                stood_still_until=lambda: self._saved_at,
            ),
            sandbox.configuring.catch_up(channel, is_needed=spec.takes_values),
            sandbox.idleness.watch(channel, lambda is_idle: tell(sandbox.ready, is_idle)),
            renew_lease(channel, lambda: sandbox.order.lease_seconds),
        )
