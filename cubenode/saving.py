"""A clone's state into the store and out of it: what it changed, and the snapshot that it shares."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.logs import Log
from cubenode.store import Store, digest_of
from cubenode.threads import finish
from cubenode.vm import pages
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshot
from cubespec.messages import STATE_FORMAT, Base, SavedState


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=layout.SCRATCH))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def save(machine: Machine, snapshot: Snapshot, main_log: Log, store: Store) -> SavedState:
    """The VM is left stopped, and can still carry on."""
    with scratch_folder() as folder:
        (folder / "devices").write_bytes(await machine.freeze())
        await machine.save_memory(folder / "memory")
        (folder / "log").write_bytes(main_log.contents())
        return SavedState(
            format=STATE_FORMAT,
            cpus=machine.domain.cpus,
            base=await _save_base(snapshot, folder, store),
            devices=await store.put(folder / "devices"),
            memory=await store.put(folder / "memory"),
            disk=await store.put(machine.domain.disk),
            log=await store.put(folder / "log"),
        )


async def _save_base(snapshot: Snapshot, folder: Path, store: Store) -> Base:
    """The image too, since the cache may be rebuilt before the sandbox resumes."""
    async with snapshot.lock:  # Clones that pause together send it once.
        if (known := snapshot.base()) and all([await store.has(digest) for digest in known.digests]):
            return known
        await finish(pages.pack_file, snapshot.memory, folder / "base")
        parts = {"image": snapshot.image, "disk": snapshot.disk, "memory": folder / "base"}
        base = Base(**{name: await store.put(path) for name, path in parts.items()})
        snapshot.remember_base(base)
        return base


async def fetch_base(base: Base, memory_size: int, store: Store, draft: Snapshot) -> None:
    own_image = layout.image("base").resolve()
    if own_image.exists() and await digest_of(own_image) == base.image:
        draft.image.symlink_to(own_image)
    else:
        await store.get(base.image, draft.image)
    await store.get(base.disk, draft.disk)
    with scratch_folder() as folder:
        await store.get(base.memory, folder / "base")
        await finish(pages.unpack_file, folder / "base", draft.memory, memory_size)
    draft.remember_base(base)


async def fetch_changes(state: SavedState, store: Store, disk: Path, folder: Path) -> None:
    """All of it is checked before any is loaded."""
    if state.format != STATE_FORMAT:
        raise NodeError(f"The state has format {state.format}, and this node reads {STATE_FORMAT}.")
    await store.get(state.disk, disk)
    for name in ("devices", "memory", "log"):
        await store.get(getattr(state, name), folder / name)
