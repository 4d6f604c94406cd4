"""A clone that is ready to become a sandbox. Nothing of a user's has run in it."""

import contextlib
import logging
import os
import shutil

from cubenode import layout
from cubenode.host.confinement import Confinement
from cubenode.logs import Log
from cubenode.sandboxes import starting
from cubenode.threads import finish, uninterrupted
from cubenode.vm.machine import Host, Machine
from cubenode.vm.snapshots import Snapshot, Snapshots
from cubenode.vm.waking import wake
from cubespec.messages import SandboxSpec
from cubespec.streams import Event, Kind, StreamError

PREPARE_SECONDS = 300  # It gets only the time that others leave.
# The REST API's way to run a command and the SDK's, so that their code is loaded and translated.
REHEARSALS: tuple[Event, ...] = (
    {"event": "exec", "command": ["true"], "timeout": 60},
    {"event": "start_job", "command": ["/bin/bash", "-c", "true"], "timeout": 60},
)
# Only in `base`, whose profiles are known to change nothing.
LOGIN: Event = {
    "event": "start_job",
    "command": ["/bin/bash", "-l", "-c", "true"],
    "user": "user",
    "timeout": 60,
}

log = logging.getLogger(__name__)


def clear_away() -> None:
    """What an earlier worker's spares left. A claimed one's link stays for as long as its sandbox."""
    for path in layout.make_folder(layout.SPARES).iterdir():
        if not path.is_symlink():
            shutil.rmtree(path)
        elif not path.exists():
            path.unlink()


class Spare:
    def __init__(
        self,
        spec: SandboxSpec,
        snapshot: Snapshot,
        host: Host,
        snapshots: Snapshots,
        confinement: Confinement,
    ) -> None:
        self.name, self.spec, self.snapshot = f"spare-{os.urandom(8).hex()}", spec, snapshot
        self._snapshots, self._confinement = snapshots, confinement
        folder = layout.make_folder(layout.SPARES / self.name)
        snapshots.hold(snapshot, self.name)
        domain = snapshot.clone_domain(self.name, folder, host.network.reserve(), spec.limits)
        self.machine = Machine(host, domain, Log(folder / "console.log"))

    @property
    def is_alive(self) -> bool:
        return not self.machine.channel.closed.done()

    async def prepare(self, *, rehearses: bool) -> None:
        machine = self.machine
        async with machine.starting(PREPARE_SECONDS):
            await starting.launch_clone(machine, self.snapshot)
            await finish(self._confinement.put_last, self.name, machine.pid)
            await machine.run(self.snapshot.device_state.read_bytes())
            await wake(machine, self.name, self.spec, is_new=True, stays_frozen=True)
            logins = [LOGIN] * (self.spec.template.images == ("base",))
            for request in (*REHEARSALS, *logins) if rehearses else ():
                await self._rehearse(request)
            await wake(
                machine, f"{self.name} claimed", self.spec, is_new=True, stays_frozen=True, moves=False
            )

    async def _rehearse(self, request: Event) -> None:
        stream = await self.machine.channel.open(request, own=True)
        with contextlib.closing(stream), contextlib.suppress(StreamError):  # The image may lack the program.
            await stream.receive_event("started")
            while (await stream.receive())[0] is not Kind.EVENT:
                pass

    def hand_over(self) -> None:
        """Its sandbox holds the snapshot from here on."""
        self._confinement.relax(self.name)
        self._snapshots.release(self.name)

    async def remove(self) -> None:
        await uninterrupted(self._remove())

    async def _remove(self) -> None:
        self._confinement.relax(self.name)
        await self.machine.destroy()
        self._confinement.release(self.name)
        self._snapshots.release(self.name)
        shutil.rmtree(self.machine.domain.folder, ignore_errors=True)
