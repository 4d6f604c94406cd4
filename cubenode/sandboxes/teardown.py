"""The steps that remove a sandbox's VM and all that it holds, apart from its logs."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.sandboxes.services import Services
from cubenode.sandboxes.steps import Step, run_all
from cubenode.vm import layering
from cubenode.vm.machine import Machine
from cubespec.streams import StreamError

if TYPE_CHECKING:
    from cubenode.sandboxes.sandbox import Sandbox

FLUSH_SECONDS = 20


class Teardown:
    """Every step runs, whichever fail before it, and each may be repeated."""

    def __init__(self, sandbox: "Sandbox", services: Services, machine: Machine | None) -> None:
        self._sandbox, self._services, self._machine = sandbox, services, machine

    async def run(self) -> None:
        """Raises only if the VM is still there, since only that keeps its room from others."""
        of_the_vm: list[Step] = [
            self.lift_cpu_limit,
            self.flush_volumes,
            self.revoke_volumes,
            self.destroy_vm,
            self.remove_cgroups,
        ]
        others: list[Step] = [
            self.release_snapshot,
            self.delete_disk,
            self.upload_held_state,
            self.remove_spare_link,
            self.end_logs,
        ]
        errors = await run_all([*(of_the_vm if self._machine else ()), *others])
        if self.destroy_vm.__name__ in errors:
            raise NodeError("; ".join(f"{name}: {error}" for name, error in errors.items()))

    def lift_cpu_limit(self) -> None:
        self._services.confinement.relax(self._sandbox.name)

    async def flush_volumes(self) -> None:
        """What the guest wrote to them must not die with it."""
        if self._machine and any(mount.volume for mount in self._sandbox.order.spec.mounts):
            with contextlib.suppress(StreamError, TimeoutError):
                await asyncio.wait_for(self._machine.channel.call("flush"), FLUSH_SECONDS)

    async def revoke_volumes(self) -> None:
        assert self._machine
        await self._services.volumes.revoke(self._machine.domain.slot)

    async def destroy_vm(self) -> None:
        assert self._machine
        await self._machine.destroy()

    def remove_cgroups(self) -> None:
        for name in {self._sandbox.name, self._sandbox.domain_name}:
            self._services.confinement.release(name)

    def release_snapshot(self) -> None:
        self._services.snapshots.release(self._sandbox.order.id)

    def delete_disk(self) -> None:
        layering.remove_files(self._sandbox.record.folder)

    def upload_held_state(self) -> None:
        """Not before, so that it does not hold up the sandbox that waits for this room."""
        self._sandbox.saver.let_go()

    def remove_spare_link(self) -> None:
        if (spare := self._sandbox.record.spare) and (link := layout.SPARES / spare).is_symlink():
            link.unlink()

    def end_logs(self) -> None:
        for stored in self._sandbox.logs.values():
            stored.end()
