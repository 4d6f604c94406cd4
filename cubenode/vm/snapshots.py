"""Templates, booted once for each size and kept as memory, disk and device state for clones to share."""

import asyncio
import itertools
import logging
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from pydantic import BaseModel, ValidationError

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.host.image_cache import ImageCache
from cubenode.images.cache import fingerprint
from cubenode.logs import Log
from cubenode.network import Guest, Slot
from cubenode.threads import finish
from cubenode.vm import disks, parts
from cubenode.vm.domain import SHAPE, Domain
from cubenode.vm.machine import Host, Machine
from cubenode.vm.waking import run_start_command
from cubespec import sizes
from cubespec.messages import Base, SandboxSpec, SnapshotState, SnapshotStatus, TemplateSpec
from cubespec.network import NetworkPolicy
from cubespec.resources import CPU, DISK, Resources

FORMAT = 2
BOOT_SECONDS = 180
CONCURRENT_BOOTS = 2
UNUSED_KEPT = 8

log = logging.getLogger(__name__)
_locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


class Description(BaseModel):
    """A snapshot's `snapshot.json`."""

    format: int
    image: str
    status: SnapshotStatus


@dataclass(frozen=True)
class Snapshot:
    folder: Path

    @property
    def image(self) -> Path:
        """Usually a link into the cache."""
        return self.folder / "image.squashfs"

    @property
    def layers(self) -> tuple[Path, ...]:
        """Links into the cache, the lowest first."""
        paths = (self.folder / f"layer-{number}.squashfs" for number in itertools.count())
        return tuple(itertools.takewhile(os.path.lexists, paths))

    def link_layers(self, targets: Iterable[Path]) -> None:
        for number, target in enumerate(targets):
            (self.folder / f"layer-{number}.squashfs").symlink_to(target)

    @property
    def cached_files(self) -> set[Path]:
        return {path.resolve() for path in (self.image, *self.layers)}

    @property
    def modules(self) -> Path:
        """Those of its kernel, usually as a link into the cache. Format 1 has none."""
        return self.folder / "modules.squashfs"

    @property
    def has_modules(self) -> bool:
        return os.path.lexists(self.modules)

    @property
    def memory(self) -> Path:
        return self.folder / "memory"

    @property
    def disk(self) -> Path:
        return self.folder / "disk.qcow2"

    @property
    def blank_overlay(self) -> Path:
        """Copied for each clone, which is quicker than running qemu-img."""
        return self.folder / "overlay.qcow2"

    @property
    def device_state(self) -> Path:
        return self.folder / "devices"

    @property
    def description(self) -> Path:
        return self.folder / "snapshot.json"

    @property
    def lock(self) -> asyncio.Lock:
        return _locks.setdefault(self.folder, asyncio.Lock())

    def clone_domain(self, name: str, folder: Path, slot: Slot, limits: Resources) -> Domain:
        size = vm_cpus(limits), sizes.vm_memory(limits)
        files = self.image, self.memory, self.disk
        modules = self.modules if self.has_modules else None
        return Domain(name, folder, slot, *size, *files, is_clone=True, modules=modules, layers=self.layers)

    def base(self) -> Base | None:
        """Its names in the store, known once one of its clones has been paused."""
        try:
            return Base.model_validate_json((self.folder / "base.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def remember_base(self, base: Base) -> None:
        (self.folder / "base.json").write_text(base.model_dump_json())


def vm_cpus(limits: Resources) -> int:
    """More than the machine has would only slow the guest down."""
    return sizes.vm_cpus({CPU: min(limits[CPU], 1000 * (os.cpu_count() or 1))})


def snapshot_disk(template: TemplateSpec, limits: Resources) -> int:
    """A clone's disk can grow but not shrink, so it starts from the template's size or from the least."""
    usual = sizes.disk_size(template.limits)
    return usual if sizes.disk_size(limits) >= usual else sizes.SMALLEST[DISK]


def size_of(template: TemplateSpec, limits: Resources) -> SnapshotStatus:
    """The snapshot that a sandbox with these limits is cloned from, as it is before its build."""
    return SnapshotStatus(
        template=template.name,
        key=template.key,
        cpus=vm_cpus(limits),
        memory=sizes.vm_memory(limits),
        disk=snapshot_disk(template, limits),
        state=SnapshotState.BUILDING,
    )


class Snapshots:
    def __init__(self, host: Host, images: ImageCache, on_change: Callable[[], None]) -> None:
        self.images = images
        self.own_modules = host.platform.modules
        self._host = host
        self._on_change = on_change
        self._builds: dict[str, asyncio.Task[Snapshot | NodeError]] = {}
        self._boots = asyncio.Semaphore(CONCURRENT_BOOTS)
        self._ready: dict[str, Snapshot] = {}  # The most recently used is last.
        self._users: dict[str, Snapshot] = {}
        self.statuses: dict[str, SnapshotStatus] = {}

    def load(self, in_use: set[Path]) -> None:
        """Find the stored snapshots, and remove those that this node could no longer clone."""
        for folder in layout.SNAPSHOTS.iterdir():
            try:
                stored = Description.model_validate_json(Snapshot(folder).description.read_bytes())
                key = self._key(stored.image, stored.status)
                current = stored.format == FORMAT and folder.name.startswith(key) and key not in self._ready
                current = current and all(path.exists() for path in Snapshot(folder).layers)
            except (OSError, ValidationError, NodeError):
                current = False
            if current:
                self._ready[key], self.statuses[key] = Snapshot(folder), stored.status
            elif folder not in in_use:
                shutil.rmtree(folder)

    def _key(self, image: str, size: SnapshotStatus) -> str:
        try:
            file = layout.image(image).stat()
        except FileNotFoundError:
            raise NodeError(f"This node has no image named {image!r}.") from None
        shape = (SHAPE, self._host.platform, self._host.hypervisor.version, size.cpus, size.memory, size.disk)
        return fingerprint(FORMAT, size.key, file.st_size, file.st_mtime_ns, shape)

    def find(self, template: TemplateSpec, limits: Resources) -> Snapshot | None:
        """The snapshot for these limits, if it is ready."""
        if not layout.image(template.image).exists():
            return None
        snapshot = self._ready.get(self._key(template.image, size_of(template, limits)))
        return snapshot if snapshot and snapshot.description.exists() else None

    async def get(self, template: TemplateSpec, limits: Resources) -> Snapshot:
        """The snapshot for these limits, built first if there is none. Callers share one build."""
        wanted = size_of(template, limits)
        key = self._key(template.image, wanted)
        if key in self._ready and self._ready[key].description.exists():
            self._ready[key] = self._ready.pop(key)
            return self._ready[key]
        if key not in self._builds:
            self._ready.pop(key, None)
            self._set_status(key, wanted)
            self._builds[key] = asyncio.create_task(self._build_pinned(key, template, wanted))
        built = await asyncio.shield(self._builds[key])
        if isinstance(built, NodeError):
            raise built
        return built

    async def get_base(self, base: Base, fetch: Callable[[Snapshot], Awaitable[None]]) -> Snapshot:
        """The snapshot that a paused sandbox was cloned from: our own, or else a copy of another node's."""
        key = f"fetched-{fingerprint(base)}"
        draft, final = (
            Snapshot(layout.SCRATCH / key),
            Snapshot(layout.SNAPSHOTS / f"{key}-{os.urandom(4).hex()}"),
        )
        async with draft.lock:
            if own := next((it for it in self._ready.values() if it.base() == base), None):
                return own
            try:
                layout.make_folder(draft.folder)
                await fetch(draft)
                await finish(_publish, draft.folder, final.folder)
            finally:
                shutil.rmtree(draft.folder, ignore_errors=True)
            self._ready[key] = final
            return final

    async def boot_from(
        self, spec: SandboxSpec, fetch: Callable[[Snapshot, Path], Awaitable[Sequence[Path] | None]]
    ) -> Snapshot:
        """A snapshot for one sandbox, booted from its saved disk.

        `fetch` brings the image and the disks, and returns the layers between those.
        """
        limits = spec.limits
        name = f"own-{os.urandom(8).hex()}"
        draft, final = Snapshot(layout.SCRATCH / name), Snapshot(layout.SNAPSHOTS / name)
        try:
            backing = layout.make_folder(draft.folder) / "backing.qcow2"
            layers = tuple(await fetch(draft, backing) or ())
            async with self._boots:
                await self._boot_and_save(
                    draft,
                    spec.template,
                    vm_cpus(limits),
                    sizes.vm_memory(limits),
                    backing,
                    spec.network,
                    layers,
                )
            for merged in (backing, *draft.folder.glob(f"{parts.PREFIX}*")):
                merged.unlink()
            await finish(disks.create_overlay, draft.blank_overlay, final.disk, sizes.disk_size(limits))
            await finish(_publish, draft.folder, final.folder)
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)
        return final

    def hold(self, snapshot: Snapshot, user: str) -> None:
        self._users[user] = snapshot

    def release(self, user: str) -> None:
        if snapshot := self._users.pop(user, None):
            self._remove_if_orphaned(snapshot)
            if snapshot not in self._users.values():
                self._evict()

    def discard(self, snapshot: Snapshot) -> None:
        """Make no more clones of a snapshot. Its files stay for those that use them."""
        snapshot.description.unlink(missing_ok=True)
        for key in [key for key, ready in self._ready.items() if ready == snapshot]:
            del self._ready[key]
            self.statuses.pop(key, None)
            self._on_change()
        self._remove_if_orphaned(snapshot)

    def _remove_if_orphaned(self, snapshot: Snapshot) -> None:
        if snapshot not in self._ready.values() and snapshot not in self._users.values():
            shutil.rmtree(snapshot.folder, ignore_errors=True)

    def _evict(self) -> None:
        unused = [snapshot for snapshot in self._ready.values() if snapshot not in self._users.values()]
        for snapshot in unused[:-UNUSED_KEPT]:
            self.discard(snapshot)
        in_use = {path for snapshot in set(self._users.values()) for path in snapshot.cached_files}
        for image in self.images.surplus(in_use):
            for snapshot in unused:
                if image in snapshot.cached_files:
                    self.discard(snapshot)
            image.unlink()

    async def stop_builds(self) -> None:
        builds = list(self._builds.values())
        for build in builds:
            build.cancel()
        await asyncio.gather(*builds, return_exceptions=True)

    def _set_status(self, key: str, status: SnapshotStatus) -> None:
        self.statuses[key] = status
        self._on_change()

    async def _build_pinned(
        self, key: str, template: TemplateSpec, status: SnapshotStatus
    ) -> Snapshot | NodeError:
        with self.images.pinned(*template.images):
            return await self._build(key, template, status)

    async def _build(self, key: str, template: TemplateSpec, status: SnapshotStatus) -> Snapshot | NodeError:
        # No two builds share a path, so a clone can never mix the files of one with those of another.
        name = f"{key}-{os.urandom(4).hex()}"
        draft, final = Snapshot(layout.SCRATCH / name), Snapshot(layout.SNAPSHOTS / name)
        try:
            layout.make_folder(draft.folder)
            draft.image.symlink_to(layout.image(template.image).resolve())
            draft.link_layers(map(layout.image, template.layers))
            await finish(disks.create_empty, draft.disk, status.disk)
            async with self._boots:
                seconds = await self._boot_and_save(draft, template, status.cpus, status.memory)
            await finish(disks.create_overlay, draft.blank_overlay, final.disk, status.disk)
            files = list(draft.folder.iterdir())
            done = {
                "stored_bytes": sum(path.stat().st_blocks * 512 for path in files),
                "boot_seconds": seconds,
            }
            status = status.model_copy(update={"state": SnapshotState.READY, **done})
            draft.description.write_text(
                Description(format=FORMAT, image=template.image, status=status).model_dump_json()
            )
            await finish(_publish, draft.folder, final.folder)
        except (NodeError, OSError) as error:
            log.warning("Cannot snapshot %s: %s", status.template, error)
            failure = {"state": SnapshotState.FAILED, "message": str(error)}
            self._set_status(key, status.model_copy(update=failure))
            for old in [it for it, known in self.statuses.items() if known.state is SnapshotState.FAILED][
                :-UNUSED_KEPT
            ]:
                del self.statuses[old]
            return NodeError(str(error))
        finally:
            shutil.rmtree(draft.folder, ignore_errors=True)
            del self._builds[key]
        log.info("Snapshotted %s after a boot of %.1f s", status.template, seconds)
        self._ready[key] = final
        self._set_status(key, status)
        self._evict()
        return final

    async def _boot_and_save(
        self,
        draft: Snapshot,
        template: TemplateSpec,
        cpus: int,
        memory_size: int,
        backing: Path | None = None,
        policy: NetworkPolicy | None = None,
        disk_layers: tuple[Path, ...] = (),
    ) -> float:
        """A saved disk holds the sandbox's own programs, so its policy holds for the start command."""
        with draft.memory.open("wb") as memory:
            memory.truncate(memory_size)
        draft.modules.symlink_to(self._host.platform.modules)
        domain = Domain(
            name=f"snapshot-{draft.folder.name}",
            folder=draft.folder,
            slot=self._host.network.reserve(),
            cpus=cpus,
            memory=memory_size,
            image=draft.image,
            memory_file=draft.memory,
            backing_disk=backing,
            modules=draft.modules,
            layers=draft.layers,
            disk_layers=disk_layers,
        )
        machine = Machine(self._host, domain, Log(draft.folder / "console.log"))
        try:
            async with machine.starting(BOOT_SECONDS + (template.start.timeout if template.start else 0)):
                await self._host.network.govern(domain.slot, Guest(policy=policy or NetworkPolicy()))
                started = time.monotonic()
                await machine.boot()
                await machine.channel.call(
                    "mount_root", entropy=os.urandom(64).hex(), layers=len(domain.layers)
                )
                seconds = time.monotonic() - started
                if template.start:
                    await run_start_command(machine, template, template.start)
                if backing:
                    await machine.flatten_disk()
                state = await machine.freeze()
        finally:
            await machine.destroy()
        draft.device_state.write_bytes(state)
        return seconds


def _publish(draft: Path, final: Path) -> None:
    """Take the files back from the VM's user, make them read-only, and move them into place durably."""
    for path in (path for path in draft.iterdir() if not path.is_symlink()):
        os.chown(path, os.geteuid(), os.getegid())
        path.chmod(0o444)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    draft.rename(final)
