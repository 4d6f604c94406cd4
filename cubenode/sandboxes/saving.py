"""A clone's state into the store and out of it: what it changed, and the snapshot that it shares."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import BaseModel

from cubenode import layout
from cubenode.control_plane.store import Store, digest_of
from cubenode.host.image_cache import ImageCache
from cubenode.host.part_cache import TRANSFERS, PartCache
from cubenode.logs import Log
from cubenode.threads import finish
from cubenode.vm import layering, pages, parts
from cubenode.vm.machine import Machine
from cubenode.vm.parts import Parts
from cubenode.vm.snapshots import Snapshot, Snapshots
from cubespec import sizes
from cubespec.messages import STATE_FORMAT, Base, LayeredState, SandboxSpec, SavedState
from cubespec.platforms import VmPlatform
from cubespec.racing import together
from cubespec.resources import Resources

LOOSE_PARTS = ("devices", "memory", "log")  # Those of formats 1 and 2 that do not stay as files of the VM.


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=layout.SCRATCH))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Captured(BaseModel):
    """A state on its node."""

    sandbox_id: str
    cpus: int
    platform: VmPlatform
    snapshot: Path
    parts: Parts


async def capture(
    machine: Machine,
    spec: SandboxSpec,
    snapshot: Snapshot,
    logs: dict[str, bytes],
    *,
    durably: bool = False,
) -> Captured:
    """The VM is left stopped, and can still carry on. The files are in its folder, until its next save."""
    platform, saved = await machine.platform(), await layering.capture(machine, spec.limits, durably=durably)
    written = {name: parts.write_new(machine.domain.folder, text) for name, text in logs.items() if text}
    return Captured(
        sandbox_id=machine.domain.folder.name,
        cpus=machine.domain.cpus,
        platform=platform,
        snapshot=snapshot.folder,
        parts=saved.model_copy(update=written),
    )


async def upload(captured: Captured, store: Store, cache: PartCache, *, in_background: bool) -> LayeredState:
    """Only what the store lacks is sent."""
    snapshot, turn = Snapshot(captured.snapshot), asyncio.Semaphore(TRANSFERS)
    digests = {str(path): cache.digest_of(path) for path in captured.parts.files}
    base = snapshot.base()
    known = {*filter(None, digests.values()), *(base.digests if base else ())}

    async def send(path: str) -> None:
        async with turn:
            owner = captured.sandbox_id
            digests[path] = await cache.upload(Path(path), store, owner, in_background=in_background)

    async def send_what_is_gone() -> None:
        nonlocal base
        missing = await store.missing(known, are_all=in_background)
        if not base or base.digests & missing:
            base = await _save_base(snapshot, store)
        await together(*(send(path) for path, digest in digests.items() if digest in missing))

    new = [path for path, digest in digests.items() if not digest]
    if in_background:  # In turn, since the store must not drop a new part as one that the state does not use.
        await send_what_is_gone()
    await together(*map(send, new), *([] if in_background else [send_what_is_gone()]))
    described = {"format": STATE_FORMAT, "cpus": captured.cpus, "platform": captured.platform, "base": base}
    return LayeredState.model_validate(described | parts.renamed(captured.parts, digests.get))


async def save(
    machine: Machine, snapshot: Snapshot, main_log: Log, store: Store, previous_log: Path | None = None
) -> SavedState:
    """A clone that has no layers, in format 2. The VM is left stopped, and can still carry on."""
    with scratch_folder() as folder:
        (folder / "devices").write_bytes(await machine.freeze())
        platform, _ = await together(machine.platform(), machine.save_memory(folder / "memory"))
        (folder / "log").write_bytes(main_log.contents())
        files = {name: folder / name for name in LOOSE_PARTS} | {"disk": machine.domain.disk}
        files |= {"previous_log": previous_log} if previous_log and previous_log.exists() else {}
        base = await _save_base(snapshot, store)
        digests = dict(zip(files, await together(*map(store.put, files.values())), strict=True))
        return SavedState(format=2, cpus=machine.domain.cpus, platform=platform, base=base, **digests)


async def _save_base(snapshot: Snapshot, store: Store) -> Base:
    """The image too, since the cache may be rebuilt before the sandbox resumes."""
    async with snapshot.lock:  # Clones that pause together send it once.
        if (known := snapshot.base()) and not await store.missing(known.digests):
            return known
        with scratch_folder() as folder:
            await finish(pages.pack_file, snapshot.memory, folder / "base")
            files = {"image": snapshot.image, "disk": snapshot.disk, "memory": folder / "base"}
            files |= {"modules": snapshot.modules} if snapshot.has_modules else {}
            digests = {name: await store.put(path) for name, path in files.items()}
        layers = [await store.put(path) for path in snapshot.layers]
        base = Base.model_validate(digests | {"layers": layers})
        snapshot.remember_base(base)
        return base


async def fetch_parts(
    state: LayeredState,
    limits: Resources,
    store: Store,
    cache: PartCache,
    folder: Path,
    only: Collection[str] = (),
) -> Parts:
    """Link them into the folder. With `only`, the files of the others are named and not there."""
    paths, turn = {it: parts.new_path(folder) for it in state.own_digests}, asyncio.Semaphore(TRANSFERS)
    most = 2 * max(sizes.vm_memory(limits), sizes.disk_size(limits))

    async def fetch(digest: str) -> None:
        async with turn:
            await cache.fetch(digest, store, paths[digest], most)

    await together(*map(fetch, set(only) or paths))
    return Parts.model_validate(parts.renamed(state, paths.get))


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


async def fetch_disk_layers(
    state: LayeredState,
    limits: Resources,
    store: Store,
    cache: PartCache,
    images: ImageCache,
    draft: Snapshot,
    backing: Path,
) -> list[Path]:
    await _fetch_image(state.base, store, images, draft)
    await store.get(state.base.disk, backing)
    await finish(layering.blank_disk, draft.disk, limits)
    return (await fetch_parts(state, limits, store, cache, draft.folder, only=state.disk_layers)).disk_layers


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
