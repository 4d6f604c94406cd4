"""The ways in which a sandbox's VM comes to run: as a new clone, or from its saved state."""

import functools
import shutil

from cubenode.control_plane.store import Store
from cubenode.errors import NodeError, Unable
from cubenode.host.part_cache import PartCache
from cubenode.logs import Log
from cubenode.sandboxes import saving
from cubenode.sandboxes.restarts import Carryover
from cubenode.sandboxes.saving import Captured
from cubenode.vm.cpus import Catalog
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot, Snapshots, snapshot_disk
from cubenode.vm.waking import wake
from cubespec import sizes
from cubespec.messages import (
    STATE_FORMAT,
    TEMPLATE_FORMAT,
    LayeredState,
    Order,
    SandboxSpec,
    SavedState,
    TemplateSpec,
)
from cubespec.platforms import Description, Support, obstacle
from cubespec.racing import together
from cubespec.streams import StreamError


def _check_format(template: TemplateSpec) -> None:
    if template.format > TEMPLATE_FORMAT:
        raise Unable(f"The template has format {template.format}, so this node is too old for it.")


async def template_snapshot(spec: SandboxSpec, snapshots: Snapshots, store: Store) -> Snapshot:
    _check_format(template := spec.template)
    with snapshots.images.pinned(*template.images):
        await snapshots.images.fetch_all(template.images, store)
        return await snapshots.get(template, spec.limits)


async def snapshot_for(
    order: Order, snapshots: Snapshots, store: Store, cache: PartCache | None = None
) -> Snapshot:
    """The caller must hold the snapshot before its next wait, or its image may be evicted."""
    saved, limits, images = order.saved, order.spec.limits, snapshots.images
    if saved is None:
        return await template_snapshot(order.spec, snapshots, store)
    _check_format(order.spec.template)
    if saved.format > STATE_FORMAT:
        raise Unable(f"The state has format {saved.format}, so this node is too old for it.")
    with images.pinned(*saved.base.images):
        if order.from_disk and isinstance(saved, LayeredState):
            assert cache
            fetch_layers = functools.partial(saving.fetch_disk_layers, saved, limits, store, cache, images)
            return await snapshots.boot_from(order.spec, fetch_layers)
        if order.from_disk:
            assert isinstance(saved, SavedState)
            return await snapshots.boot_from(
                order.spec, functools.partial(saving.fetch_disks, saved, store, images)
            )
        fetch = functools.partial(saving.fetch_base, saved.base, sizes.vm_memory(limits), store, snapshots)
        return await snapshots.get_base(saved.base, fetch)


def cpu_for(order: Order, catalog: Catalog, support: Support, held: Captured | None = None) -> str:
    """QEMU's `-cpu` for a saved state. The node checks again, since it may have changed after the binding."""
    state = held or order.saved
    assert state
    if not (saved := state.platform or Description.parse(order.saved_on)):
        raise Unable("The saved state does not say what it ran on.")
    if why := obstacle(saved, support, origin=support):
        raise Unable(f"This node cannot load the saved state: {why}.")
    return catalog.argument(
        catalog.as_available(saved.cpu_model) if isinstance(saved, Description) else saved.cpu
    )


async def launch_clone(machine: Machine, snapshot: Snapshot) -> None:
    shutil.copyfile(snapshot.blank_overlay, machine.domain.disk)
    await machine.launch(boots=False)


async def run_clone(machine: Machine, snapshot: Snapshot, snapshots: Snapshots) -> None:
    try:
        await machine.run(snapshot.device_state.read_bytes())
    except (NodeError, StreamError, FileNotFoundError):
        snapshots.discard(snapshot)
        raise


async def personalize(
    machine: Machine, own_id: str, spec: SandboxSpec, *, has_its_disk: bool = False, moves: bool = True
) -> str:
    """Returns the version of its agent."""
    disk = sizes.disk_size(spec.limits)
    if grow := not has_its_disk and disk > snapshot_disk(spec.template, spec.limits):
        await machine.resize_disk(disk)
    return await wake(machine, own_id, spec, is_new=True, grow_disk_to=disk if grow else 0, moves=moves)


async def clone(
    machine: Machine, own_id: str, spec: SandboxSpec, snapshot: Snapshot, snapshots: Snapshots
) -> None:
    await launch_clone(machine, snapshot)
    await run_clone(machine, snapshot, snapshots)
    await personalize(machine, own_id, spec)


async def fetch_previous_log(state: SavedState, store: Store, carryover: Carryover) -> None:
    carryover.log.unlink(missing_ok=True)
    if state.previous_log:
        await store.get(state.previous_log, carryover.prepared(carryover.log))


async def load(machine: Machine, state: SavedState, store: Store, main_log: Log) -> None:
    """Formats 1 and 2. Every part is checked before any is loaded. QEMU starts up while the rest arrives."""
    with saving.scratch_folder() as folder:
        await store.get(state.disk, machine.domain.disk)
        await together(
            machine.launch(boots=False, takeover=True), saving.fetch_loose_parts(state, store, folder)
        )
        await machine.load_memory(folder / "memory")
        await machine.run((folder / "devices").read_bytes())
        main_log.append((folder / "log").read_bytes())
