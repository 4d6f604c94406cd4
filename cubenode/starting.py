"""The ways in which a sandbox's VM comes to run: as a new clone, or from its saved state."""

import functools
import shutil

from cubenode import saving
from cubenode.errors import NodeError, Unable
from cubenode.logs import Log
from cubenode.store import Store
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot, Snapshots, snapshot_disk
from cubenode.vm.waking import wake
from cubespec import sizes
from cubespec.messages import STATE_FORMAT, TEMPLATE_FORMAT, Order, SandboxSpec, SavedState
from cubespec.racing import together
from cubespec.streams import StreamError


async def snapshot_for(order: Order, snapshots: Snapshots, store: Store) -> Snapshot:
    """Hold it at once, or its image may be evicted."""
    saved, limits, template, images = order.saved, order.spec.limits, order.spec.template, snapshots.images
    if template.format > TEMPLATE_FORMAT:
        raise Unable(f"The template has format {template.format}, so this node is too old for it.")
    if saved is None:
        with images.pinned(template.image):
            await images.fetch(template.image, store)
            return await snapshots.get(template, limits)
    if saved.format > STATE_FORMAT:
        raise Unable(f"The state has format {saved.format}, so this node is too old for it.")
    with images.pinned(saved.base.image):
        if order.from_disk:
            return await snapshots.boot_from(
                order.spec, functools.partial(saving.fetch_disks, saved, store, images)
            )
        fetch = functools.partial(saving.fetch_base, saved.base, sizes.vm_memory(limits), store, images)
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
    await wake(machine, own_id, spec, is_new=True, grow_disk_to=disk if grow else 0)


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
