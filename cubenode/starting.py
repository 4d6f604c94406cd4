"""The two ways in which a sandbox's VM comes to run: as a new clone, or from its saved state."""

import os
import shutil
import time
import uuid

from cubenode import saving
from cubenode.errors import NodeError
from cubenode.logs import Log
from cubenode.store import Store
from cubenode.threads import together
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot, Snapshots, snapshot_disk
from cubespec import sizes
from cubespec.messages import STATE_FORMAT, SandboxSpec, SavedState
from cubespec.resources import CPU, MEMORY
from cubespec.streams import Event, StreamError


def _present(machine: Machine) -> Event:
    """What a guest cannot know after it has stood still."""
    network = machine.domain.slot.for_guest()
    return {"entropy": os.urandom(64).hex(), "network": network, "time_ns": time.time_ns()}


async def clone(machine: Machine, spec: SandboxSpec, snapshot: Snapshot, snapshots: Snapshots) -> None:
    shutil.copyfile(snapshot.blank_overlay, machine.domain.disk)
    await machine.launch(boots=False)
    try:
        await machine.run(snapshot.device_state.read_bytes())
    except (NodeError, StreamError, FileNotFoundError):
        snapshots.discard(snapshot)
        raise
    disk = sizes.disk_size(spec.limits)
    if grow := disk > snapshot_disk(spec.template, spec.limits):
        await machine.resize_disk(disk)
    await machine.channel.call(
        "personalize",
        hostname=spec.name[:63].rstrip(".-"),
        machine_id=uuid.uuid4().hex,
        millicores=spec.limits[CPU],
        memory=spec.limits[MEMORY],
        grow_disk_to=disk if grow else 0,
        user=spec.user,
        workdir=spec.workdir,
        env=spec.env,
        **_present(machine),
    )


async def resume(machine: Machine, state: SavedState, store: Store, main_log: Log) -> None:
    """Every part is checked before any is loaded. QEMU starts up while the rest arrives."""
    if state.format != STATE_FORMAT:
        raise NodeError(f"The state has format {state.format}, and this node reads {STATE_FORMAT}.")
    with saving.scratch_folder() as folder:
        await store.get(state.disk, machine.domain.disk)
        await together(
            machine.launch(boots=False, takeover=True), saving.fetch_loose_parts(state, store, folder)
        )
        await machine.load_memory(folder / "memory")
        await machine.run((folder / "devices").read_bytes())
        main_log.append((folder / "log").read_bytes())
    await wake(machine)


async def wake(machine: Machine) -> None:
    await machine.channel.call("wake", **_present(machine))
