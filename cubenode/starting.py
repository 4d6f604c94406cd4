"""The ways in which a sandbox's VM comes to run: as a new clone, or from its saved state."""

import functools
import hashlib
import os
import shutil
import time

from cubenode import saving
from cubenode.errors import NodeError
from cubenode.logs import Log
from cubenode.store import Store
from cubenode.threads import together
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot, Snapshots, snapshot_disk
from cubespec import sizes
from cubespec.messages import STATE_FORMAT, Order, SandboxSpec, SavedState
from cubespec.resources import CPU, MEMORY
from cubespec.streams import StreamError


async def snapshot_for(order: Order, snapshots: Snapshots, store: Store) -> Snapshot:
    saved, limits = order.saved, order.spec.limits
    if saved is None:
        return await snapshots.get(order.spec.template, limits)
    if saved.format != STATE_FORMAT:
        raise NodeError(f"The state has format {saved.format}, and this node reads {STATE_FORMAT}.")
    if order.from_disk:
        return await snapshots.boot_from(limits, functools.partial(saving.fetch_disks, saved, store))
    fetch = functools.partial(saving.fetch_base, saved.base, sizes.vm_memory(limits), store)
    return await snapshots.get_base(saved.base, fetch)


async def clone(
    machine: Machine,
    own_id: str,
    spec: SandboxSpec,
    snapshot: Snapshot,
    snapshots: Snapshots,
    *,
    has_its_disk: bool = False,
) -> None:
    shutil.copyfile(snapshot.blank_overlay, machine.domain.disk)
    await machine.launch(boots=False)
    try:
        await machine.run(snapshot.device_state.read_bytes())
    except (NodeError, StreamError, FileNotFoundError):
        snapshots.discard(snapshot)
        raise
    disk = sizes.disk_size(spec.limits)
    if grow := not has_its_disk and disk > snapshot_disk(spec.template, spec.limits):
        await machine.resize_disk(disk)
    await wake(machine, own_id, spec, grow_disk_to=disk if grow else 0)


async def load(machine: Machine, state: SavedState, store: Store, main_log: Log) -> None:
    """Every part is checked before any is loaded. QEMU starts up while the rest arrives."""
    with saving.scratch_folder() as folder:
        await store.get(state.disk, machine.domain.disk)
        await together(
            machine.launch(boots=False, takeover=True), saving.fetch_loose_parts(state, store, folder)
        )
        await machine.load_memory(folder / "memory")
        await machine.run((folder / "devices").read_bytes())
        main_log.append((folder / "log").read_bytes())


async def wake(machine: Machine, own_id: str, spec: SandboxSpec, *, grow_disk_to: int = 0) -> None:
    """Tell a guest what it cannot know after it has stood still, or been copied."""
    identity = {
        "hostname": spec.name[:63].rstrip(".-"),
        "machine_id": hashlib.sha256(own_id.encode()).hexdigest()[:32],
        "millicores": spec.limits[CPU],
        "memory": spec.limits[MEMORY],
        "grow_disk_to": grow_disk_to,
        **spec.model_dump(include={"user", "workdir", "env"}),
    }
    network, entropy = machine.domain.slot.for_guest(), os.urandom(64).hex()
    await machine.channel.call(
        "wake", identity=identity, network=network, entropy=entropy, time_ns=time.time_ns()
    )
