"""A node's volumes.

The host never reads a volume's file system. While sandboxes use one, a VM of its own has the disk and serves
it over NFS. Guests connect to the node, which knows each by its address and relays only to its own volumes.
"""

import asyncio
import contextlib
import functools
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.guest.volumes import NFS_PORT
from cubenode.host.confinement import set_oom_score
from cubenode.logs import Log
from cubenode.network import GATEWAY, READER, VOLUME_PORTS, Slot
from cubenode.sandboxes import starting
from cubenode.threads import finish
from cubenode.vm import disks
from cubenode.vm.machine import Host, Machine
from cubenode.vm.snapshots import Snapshots
from cubespec.messages import MountSpec, SandboxSpec, TemplateSpec, VolumeSpec
from cubespec.racing import race, together
from cubespec.resources import CPU, DISK, MEMORY
from cubespec.streams import Event, StreamError

START_SECONDS = 120
FLUSH_SECONDS = 20
RELAY_BYTES = 1 << 20
MAX_CONNECTIONS = 32  # For each sandbox.
SERVER_OOM_SCORE = -998
# The size of `base`, whose snapshot every node has.
SERVER_TEMPLATE = TemplateSpec(
    name="base", image="base", limits={CPU: 1000, MEMORY: 512 << 20, DISK: 4 << 30}
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Grant:
    volume: VolumeSpec
    read_only: bool


def _grants(mounts: Sequence[MountSpec]) -> dict[int, Grant]:
    """By the port on which the guest asks for each."""
    volumes = {mount.volume.id: mount.volume for mount in mounts if mount.volume}
    written = {mount.volume.id for mount in mounts if mount.volume and not mount.read_only}
    return {
        port: Grant(volumes[key], key not in written)
        for port, key in zip(VOLUME_PORTS, sorted(volumes), strict=False)
    }


def mount_request(mounts: Sequence[MountSpec]) -> Event:
    ports = {grant.volume.id: port for port, grant in _grants(mounts).items()}
    specs = [it.model_dump(exclude={"volume"}) | {"port": it.volume and ports[it.volume.id]} for it in mounts]
    return {"server": str(GATEWAY), "mounts": specs}


def _disk(volume_id: str) -> Path:
    return layout.VOLUMES / f"{volume_id}.ext4"


class Volumes:
    def __init__(self, host: Host, snapshots: Snapshots) -> None:
        self._host = host
        self._snapshots = snapshots
        self._servers: dict[str, Machine] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._users: dict[str, dict[int, Grant]] = {}  # By their address.
        self._connections: dict[str, set[asyncio.StreamWriter]] = defaultdict(set)
        self._listeners: list[asyncio.Server] = []

    async def listen(self) -> None:
        for port in VOLUME_PORTS:
            relay = functools.partial(self._relay, port)
            self._listeners.append(await asyncio.start_server(relay, str(GATEWAY), port, limit=RELAY_BYTES))

    def grant(self, slot: Slot, mounts: Sequence[MountSpec]) -> None:
        if grants := _grants(mounts):
            self._users[slot.address] = grants

    async def prepare(self, slot: Slot) -> None:
        await together(*(self._server(grant.volume) for grant in self._users.get(slot.address, {}).values()))

    async def revoke(self, slot: Slot) -> None:
        """Call this before the slot can go to another VM."""
        for connection in self._connections.pop(slot.address, ()):
            connection.transport.abort()
        for grant in self._users.pop(slot.address, {}).values():
            async with self._locks.setdefault(grant.volume.id, asyncio.Lock()):
                if not self._in_use(grant.volume.id):
                    await self._stop(grant.volume.id)

    def erase(self, volume_ids: Iterable[str]) -> None:
        for volume_id in volume_ids:
            if not self._in_use(volume_id):
                _disk(volume_id).unlink(missing_ok=True)

    def _in_use(self, volume_id: str) -> bool:
        return any(it.volume.id == volume_id for grants in self._users.values() for it in grants.values())

    async def _server(self, volume: VolumeSpec) -> Machine:
        """Started if there is none, or it has died. Its clients then carry on where they were."""
        async with self._locks.setdefault(volume.id, asyncio.Lock()):
            if (server := self._servers.get(volume.id)) and not server.channel.closed.done():
                return server
            await self._stop(volume.id)
            if not self._in_use(volume.id):
                raise NodeError("No sandbox uses the volume any more.")
            try:
                return await self._start(volume)
            except BaseException:
                await self._stop(volume.id)
                raise

    async def _start(self, volume: VolumeSpec) -> Machine:
        if not _disk(volume.id).exists():
            if volume.exists:
                raise NodeError(
                    f"The file of its volume, volumes/{_disk(volume.id).name}, is gone from the node."
                )
            await finish(disks.create_volume, _disk(volume.id), volume.size)
        name, limits = f"volume-{volume.id}", SERVER_TEMPLATE.limits
        spec = SandboxSpec(
            name=name,
            template=SERVER_TEMPLATE,
            command=[],
            env={},
            user="root",
            workdir="",
            requests={},
            limits=limits,
        )
        snapshot = await self._snapshots.get(SERVER_TEMPLATE, limits)
        self._snapshots.hold(snapshot, name)
        folder = layout.make_folder(layout.SCRATCH / name)
        domain = snapshot.clone_domain(name, folder, self._host.network.reserve(), limits)
        server = self._servers[volume.id] = Machine(self._host, domain, Log(folder / "console.log"))
        async with server.starting(START_SECONDS):
            await starting.clone(server, volume.id, spec, snapshot, self._snapshots)
            set_oom_score(server.pid, SERVER_OOM_SCORE)
            await server.attach_volume(_disk(volume.id), 0, volume.id)
            await server.channel.call("serve_volume", writer=str(GATEWAY), reader=str(READER))
        return server

    async def _stop(self, volume_id: str) -> None:
        if server := self._servers.get(volume_id):
            with contextlib.suppress(StreamError, TimeoutError):
                await asyncio.wait_for(server.channel.call("flush"), FLUSH_SECONDS)
            await server.destroy()
            del self._servers[volume_id]
            shutil.rmtree(server.domain.folder, ignore_errors=True)
        self._snapshots.release(f"volume-{volume_id}")

    async def _relay(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address = writer.get_extra_info("peername")[0]
        grant = self._users.get(address, {}).get(port)
        if grant is None or len(connections := self._connections[address]) >= MAX_CONNECTIONS:
            writer.transport.abort()
            return
        connections.add(writer)
        try:
            server = await self._server(grant.volume)
            source = str(READER if grant.read_only else GATEWAY), 0
            answers, requests = await asyncio.open_connection(
                server.domain.slot.address, NFS_PORT, local_addr=source, limit=RELAY_BYTES
            )
            try:
                await race(
                    _copy(reader, requests), _copy(answers, writer), asyncio.wait([server.channel.closed])
                )
            finally:
                requests.transport.abort()
        except (NodeError, StreamError, OSError) as error:
            if not isinstance(error, ConnectionResetError | BrokenPipeError):
                log.warning("Cannot serve volume %s: %s", grant.volume.id, error)
        finally:
            connections.discard(writer)
            writer.transport.abort()


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    while (data := await source.read(RELAY_BYTES)) and not target.is_closing():
        target.write(data)
        await target.drain()
