"""One VM, from its start to the removal of all that it used."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from cubenode.errors import NodeError
from cubenode.logs import Log
from cubenode.network import Network
from cubenode.threads import finish, uninterrupted
from cubenode.vm import cpus, memory_layers, pages
from cubenode.vm.channel import Channel
from cubenode.vm.disk_chain import DiskChain
from cubenode.vm.domain import Domain, Platform, domain_xml, sandbox_xml, volume_xml
from cubenode.vm.hypervisor import Hypervisor, vm_user
from cubespec.platforms import VmPlatform
from cubespec.streams import CHUNK, StreamError

SOCKETS = ("console", "agent")
CONSOLE_PAUSE_SECONDS = 0.02  # Serial output comes a byte at a time; this gathers it, and bounds a flood.


@dataclass(frozen=True)
class Host:
    hypervisor: Hypervisor
    network: Network
    platform: Platform


class Machine:
    def __init__(self, host: Host, domain: Domain, console: Log) -> None:
        self.domain = domain
        self._host = host
        self._console = console
        self._recorder: asyncio.Task[None] | None = None
        self._channel: Channel | None = None
        self._disk_files: list[str] = []  # Empty where QEMU must be asked.
        self._has_own_paths = False  # Whether libvirt knows its sockets by paths that no later VM will have.
        self.unmapped = b""  # The extents that its last save wrote, until they are mapped.

    @property
    def channel(self) -> Channel:
        if self._channel is None:
            raise StreamError("not_running", "The sandbox is not running.")
        return self._channel

    @functools.cached_property
    def pid(self) -> int:
        return self._host.hypervisor.pid(self.domain.name)

    @functools.cached_property
    def memory_address(self) -> int:
        assert self.domain.memory_file
        return pages.address_of(self.pid, self.domain.memory_file)

    async def boot(self) -> None:
        await self.launch(boots=True)
        await self.run()

    async def launch(self, *, boots: bool, takeover: bool = False) -> None:
        """Start QEMU, paused. Only a VM that boots may write to its memory's file."""
        domain = self.domain
        if domain.image:
            self._hand_over(domain.disk)
        if domain.memory_file and boots:
            self._hand_over(domain.memory_file)
        if domain.is_clone:
            self._prepare_folder()
            self._disk_files = [it.name for it in (*domain.disk_layers, domain.disk)]
        await self._host.network.connect(domain.slot)
        xml = domain_xml(domain, self._host.platform, vm_user(domain.slot))
        await finish(self._host.hypervisor.create_paused, xml)
        for name in SOCKETS:
            domain.first_path_of(name).rename(domain.folder / name)
        self._has_own_paths = bool(domain.sandbox)
        await self._connect(takeover=takeover)

    def _prepare_folder(self) -> None:
        """Its layers belong to the node, since forks share them, so the folder keeps other VMs out."""
        (marks := self.domain.folder / memory_layers.FREED).write_bytes(b"")
        self._hand_over(marks)
        if (uid := vm_user(self.domain.slot)) is not None:
            os.chown(self.domain.folder, -1, uid)
            self.domain.folder.chmod(0o710)

    async def carry_on(self) -> None:
        """After a standstill that left its channel as it was."""
        await finish(self._host.hypervisor.resume, self.domain.name)

    async def run(self, device_state: bytes | None = None) -> None:
        """Let the VM run, from a snapshot's state if there is one, and wait for its agent."""
        if device_state is not None:
            await finish(self._host.hypervisor.load_device_state, self.domain.name, device_state)
        await finish(self._host.hypervisor.resume, self.domain.name)
        await self.channel.greet()

    def move_to(self, folder: Path, console: Log) -> None:
        """The folder must be empty. A link stays behind, as QEMU opens its disk anew when it is paused."""
        (earlier := self.domain.folder).rename(folder)
        self.domain, self._console = replace(self.domain, folder=folder), console
        earlier.symlink_to(folder)
        self._has_own_paths = True

    async def mark_as(self, sandbox_id: str, generation: int) -> None:
        await finish(
            self._host.hypervisor.set_metadata, self.domain.name, sandbox_xml(sandbox_id, generation)
        )

    def _hand_over(self, path: Path) -> None:
        path.chmod(0o600)
        if (uid := vm_user(self.domain.slot)) is not None:
            os.chown(path, uid, uid)

    async def attach_volume(self, path: Path, number: int, serial: str) -> None:
        self._hand_over(path)
        await finish(self._host.hypervisor.attach_disk, self.domain.name, volume_xml(path, number, serial))

    async def resize_disk(self, size: int) -> None:
        await finish(self._host.hypervisor.resize_disk, self.domain.name, size)

    async def flatten_disk(self) -> None:
        await finish(self._host.hypervisor.flatten_disk, self.domain.name)

    @property
    def _query(self) -> Callable[..., Any]:
        return functools.partial(self._host.hypervisor.query, self.domain.name)

    async def disk_chain(self) -> list[Path]:
        """The files of its disk above its snapshot's, the lowest first."""
        self._disk_files = self._disk_files or await finish(DiskChain(self._query).file_names)
        return [self.domain.folder / it for it in self._disk_files]

    async def merge_disk(self, kept: int) -> None:
        """Of `disk_chain`, so many stay below the top."""
        self._disk_files = []
        await finish(DiskChain(self._query).merge, kept)

    async def add_disk_layer(self, blank: Path) -> None:
        self._hand_over(blank)
        below, self._disk_files = self._disk_files, []
        await finish(DiskChain(self._query).add, blank)
        self._disk_files = below and [*below, blank.name]

    async def map_layers(self, listed: bytes) -> None:
        """While it is stopped."""
        (path := self.domain.folder / memory_layers.EXTENTS).write_bytes(listed)
        self._hand_over(path)
        await finish(lambda: self._query("pmemsave", val=0, size=0, filename=memory_layers.MAP_REQUEST))
        path.unlink()

    async def stand_still(self) -> None:
        await finish(self._host.hypervisor.suspend, self.domain.name)

    async def freeze(self) -> bytes:
        """Stop the VM with its disk flushed, and return the state of its devices."""
        return await finish(self._host.hypervisor.save_device_state, self.domain.name)

    async def platform(self) -> VmPlatform:
        """Its QEMU is asked, since a VM outlives upgrades of the node and changes of its options."""
        try:
            return await finish(self._ask_for_platform)
        except (ValueError, LookupError, TypeError, AttributeError, psutil.Error) as error:
            raise NodeError(f"QEMU did not say what the VM runs on: {error}") from None

    def _ask_for_platform(self) -> VmPlatform:
        query = self._query
        arguments = dict(pairwise(psutil.Process(self.pid).cmdline()))
        return VmPlatform(
            accelerator="kvm" if query("query-kvm")["enabled"] else "tcg",
            qemu="QEMU {major}.{minor}".format_map(query("query-version")["qemu"]),
            shape=self.domain.shape,
            cpu=cpus.of_running_vm(arguments["-cpu"], query),
        )

    async def save_memory(self, pack: Path) -> None:
        await finish(pages.pack_changes, *self._mapping(), pack)

    async def load_memory(self, pack: Path) -> None:
        await finish(pages.apply_changes, pack, *self._mapping())

    def _mapping(self) -> tuple[int, Path | None, int]:
        return self.pid, self.domain.memory_file, self.domain.memory

    async def take_over(self) -> None:
        """Connect anew to a VM that an earlier worker started, or that was frozen, and let it run."""
        if self._channel:
            self._channel.close()
            await asyncio.wait([self._channel.closed])
        await self._connect(takeover=True)
        await self.run()

    async def _connect(self, *, takeover: bool) -> None:
        if self._recorder is None:
            console = await asyncio.open_unix_connection(self.domain.folder / "console")
            self._recorder = asyncio.create_task(self._record(*console))
        agent = await asyncio.open_unix_connection(self.domain.folder / "agent")
        self._channel = Channel(*agent, takeover=takeover)

    async def _record(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(CHUNK):
                self._console.append(data.replace(b"\r", b""))
                await asyncio.sleep(CONSOLE_PAUSE_SECONDS)

    async def describe_failure(self, what: str) -> str:
        """Add the VM's own last words to a message."""
        if self._recorder:
            await asyncio.wait([self._recorder], timeout=0.3)
        parts = [what, self._host.hypervisor.last_words(self.domain.name)]
        if ending := self._console.ending():
            parts.append(f"The end of its console:\n{ending}")
        return "\n".join(filter(None, parts))

    @contextlib.asynccontextmanager
    async def starting(self, seconds: float | None) -> AsyncIterator[None]:
        """Give the steps of a start a time limit, and any failure the end of the console."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise NodeError(await self.describe_failure(f"The VM did not start in {seconds:g} s.")) from None
        except (NodeError, StreamError, OSError) as error:
            stopped = isinstance(error, StreamError) and error.code == "disconnected"
            what = "The VM stopped while it was starting." if stopped else f"The VM failed to start: {error}"
            raise NodeError(await self.describe_failure(what)) from error

    async def destroy(self) -> None:
        await uninterrupted(self._destroy())

    async def _destroy(self) -> None:
        await finish(lambda: self._host.hypervisor.destroy(self.domain.name, quickly=self._has_own_paths))
        if self._channel:
            self._channel.close()
            self._channel = None
        if self._recorder:
            await asyncio.wait([self._recorder], timeout=0.3)
            self._recorder.cancel()
        self._console.end()
        await self._host.network.release(self.domain.slot)
        for name in (*SOCKETS, memory_layers.FREED, memory_layers.EXTENTS):
            (self.domain.folder / name).unlink(missing_ok=True)
