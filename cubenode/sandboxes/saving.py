"""A clone's state into the store and out of it: what it changed, and the snapshot that it shares."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cubenode import layout
from cubenode.control_plane.store import Store, digest_of
from cubenode.host.image_cache import ImageCache
from cubenode.logs import Log
from cubenode.threads import finish
from cubenode.vm import pages
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot, Snapshots
from cubespec.messages import STATE_FORMAT, Base, SavedState
from cubespec.racing import together

LOOSE_PARTS = ("devices", "memory", "log")  # Those that do not stay as files of the VM.


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=layout.SCRATCH))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def save(
    machine: Machine, snapshot: Snapshot, main_log: Log, store: Store, previous_log: Path | None = None
) -> SavedState:
    """The VM is left stopped, and can still carry on."""
    with scratch_folder() as folder:
        (folder / "devices").write_bytes(await machine.freeze())
        platform, _ = await together(machine.platform(), machine.save_memory(folder / "memory"))
        (folder / "log").write_bytes(main_log.contents())
        parts = {name: folder / name for name in LOOSE_PARTS} | {"disk": machine.domain.disk}
        parts |= {"previous_log": previous_log} if previous_log and previous_log.exists() else {}
        base = await _save_base(snapshot, folder, store)
        digests = dict(zip(parts, await together(*map(store.put, parts.values())), strict=True))
        return SavedState(
            format=STATE_FORMAT, cpus=machine.domain.cpus, platform=platform, base=base, **digests
        )


async def _save_base(snapshot: Snapshot, folder: Path, store: Store) -> Base:
    """The image too, since the cache may be rebuilt before the sandbox resumes."""
    async with snapshot.lock:  # Clones that pause together send it once.
        if (known := snapshot.base()) and all(await together(*map(store.has, known.digests))):
            return known
        await finish(pages.pack_file, snapshot.memory, folder / "base")
        parts = {"image": snapshot.image, "disk": snapshot.disk, "memory": folder / "base"}
        parts |= {"modules": snapshot.modules} if snapshot.has_modules else {}
        digests = {name: await store.put(path) for name, path in parts.items()}
        layers = [await store.put(path) for path in snapshot.layers]
        base = Base.model_validate(digests | {"layers": layers})
        snapshot.remember_base(base)
        return base


async def _fetch_image(base: Base, store: Store, images: ImageCache, draft: Snapshot) -> None:
    own_image = layout.image("base").resolve()
    if own_image.exists() and await digest_of(own_image) == base.image:
        draft.image.symlink_to(own_image)
    else:
        draft.image.symlink_to(await images.fetch(base.image, store))
    draft.link_layers(await images.fetch_all(base.layers, store))


async def fetch_disks(
    state: SavedState, store: Store, images: ImageCache, draft: Snapshot, backing: Path
) -> None:
    await _fetch_image(state.base, store, images, draft)
    await together(store.get(state.base.disk, backing), store.get(state.disk, draft.disk))


async def fetch_base(
    base: Base, memory_size: int, store: Store, snapshots: Snapshots, draft: Snapshot
) -> None:
    await _fetch_image(base, store, snapshots.images, draft)
    if base.modules and base.modules == await digest_of(snapshots.own_modules):
        draft.modules.symlink_to(snapshots.own_modules)
    elif base.modules:
        await store.get(base.modules, draft.modules)
    await store.get(base.disk, draft.disk)
    with scratch_folder() as folder:
        await store.get(base.memory, folder / "base")
        await finish(pages.unpack_file, folder / "base", draft.memory, memory_size)
    draft.remember_base(base)


async def fetch_loose_parts(state: SavedState, store: Store, folder: Path) -> None:
    await together(*(store.get(getattr(state, name), folder / name) for name in LOOSE_PARTS))
