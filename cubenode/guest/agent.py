"""Process 1: boots the sandbox, then serves its node's requests."""

import asyncio
import concurrent.futures.thread  # noqa: F401  Nothing can be imported once the initramfs is gone.
import contextlib
import encodings.ascii
import encodings.idna  # noqa: F401
import gc
import os
import signal
import traceback
from collections.abc import Awaitable, Callable

from cubenode.guest import activity, boot, identity, linux, volumes
from cubenode.guest.building import Building
from cubenode.guest.cgroups import Workload
from cubenode.guest.commands import Commands
from cubenode.guest.configuration import Configuration
from cubenode.guest.files import Files
from cubenode.guest.folders import Folders
from cubenode.guest.jobs import Jobs
from cubenode.guest.metrics import Metrics
from cubenode.guest.mux import MuxStream
from cubenode.guest.port import Port
from cubenode.guest.processes import Defaults
from cubenode.guest.tunnel import Tunnels
from cubenode.guest.volume_files import VolumeFiles
from cubenode.guest.watchers import Watchers
from cubespec.streams import Event, Stream, StreamError, decode_event
from cubespec.version import VERSION

Operation = Callable[[Event, MuxStream], Awaitable[None]]

SYNC_SECONDS = 10
WHILE_DETACHED = ("read_output", "detach", "wake", "follow_main", "save_empty_dirs")


class Agent:
    def __init__(self) -> None:
        self._defaults = Defaults()
        self._disk: boot.Disk  # These three are there once the root is mounted.
        self._workload: Workload
        self._building: Building
        self._available_memory = 0
        self._machine_id, self._hostname = "", "sandbox"
        self._attached = asyncio.Event()
        self._attached.set()
        self._lease_end: asyncio.TimerHandle | None = None
        self._is_leased = asyncio.Event()  # Also if it needs no lease.
        self._is_leased.set()
        self._tasks: set[asyncio.Task[None]] = set()
        self.commands = Commands(self._defaults)
        self._jobs, self._tunnels, self._metrics = Jobs(self.commands.table), Tunnels(), Metrics()
        watchers = Watchers(files := Files(self._defaults))
        volume_files = VolumeFiles(files)
        self._operations: dict[str, Operation] = {
            "mount_root": self._mount_root,
            "detach": self._detach,
            "connect": self._tunnels.connect,
            "ask": self._tunnels.ask,
            "follow_answer": self._tunnels.follow_answer,
            "serve_volume": volumes.serve,
            "mount": lambda request, stream: volumes.mount_all(self._disk, request, stream),
            "save_empty_dirs": self._save_empty_dirs,
            "restore_empty_dirs": lambda _, stream: volumes.restore_empty_dirs(self._disk, stream),
            "flush": volumes.flush,
            "configure": Configuration(self._defaults).configure,
            "wake": self._wake,
            "terminate": self.commands.terminate,
            "exec": self.commands.execute,
            "follow_exec": self.commands.follow_execution,
            "activity": lambda request, stream: activity.report(self.commands.table, request, stream),
            "lease": self._lease,
            "disk_use": self._disk_use,
            "trim": self._trim,
            "start_main": self.commands.start_main,
            "follow_main": self.commands.follow_main,
            "list_processes": self.commands.list_running,
            "signal": self.commands.send_signal,
            "read_file": files.read,
            "write_file": files.write,
            "read_folder": Folders(files).read,
            "read_output": Folders(files).read,
            "write_folder": Folders(files).write,
            "link": files.link,
            "stat": files.stat,
            "make_directory": files.make_directory,
            "list_directory": files.list_directory,
            "move": files.move,
            "remove": files.remove,
            "read_in_volume": volume_files.read,
            "write_in_volume": volume_files.write,
            "make_directory_in_volume": volume_files.make_directory,
            "stat_in_volume": volume_files.stat,
            "change_in_volume": volume_files.change,
            "list_in_volume": volume_files.list_directory,
            "remove_in_volume": volume_files.remove,
            "watch": watchers.watch,
            "create_watcher": watchers.create,
            "poll_watcher": watchers.poll,
            "remove_watcher": watchers.remove,
            "start_job": self._jobs.start,
            "follow_job": self._jobs.follow,
            "feed_job": self._jobs.feed,
            "control_job": self._jobs.control,
            "list_jobs": self._jobs.list_running,
            "journal": self.commands.table.journal.report,
            "metrics": self._metrics.report,
            "export_changes": lambda request, stream: self._building.export_changes(request, stream),
            "import_changes": lambda request, stream: self._building.import_changes(request, stream),
            "mount_for_step": lambda request, stream: self._building.mount_for_step(request, stream),
        }

    def on_open(self, request: bytes, stream: MuxStream) -> None:
        work = asyncio.create_task(self._serve(request, stream))
        hang_up = asyncio.create_task(stream.ended.wait())
        hang_up.add_done_callback(lambda _: work.cancel())
        self._tasks.add(work)
        work.add_done_callback(self._tasks.discard)

    async def _serve(self, payload: bytes, stream: MuxStream) -> None:
        try:
            request = decode_event(payload)
            if request["event"] not in WHILE_DETACHED:  # A child would freeze, and the agent wait for it.
                while not (
                    self._attached.is_set() and (self._is_leased.is_set() or request["event"] == "lease")
                ):
                    await (self._is_leased if self._attached.is_set() else self._attached).wait()
            await self._operations[request["event"]](request, stream)
        except Exception as error:
            with contextlib.suppress(StreamError):
                await stream.send_error(_as_stream_error(error))
        finally:
            stream.close()

    async def _mount_root(self, request: Event, stream: Stream) -> None:
        identity.reseed(bytes.fromhex(request["entropy"]))
        self._disk = boot.enter_root(request.get("layers", 0))
        self._building = Building(self._disk, self.commands.kill_all)
        self._workload = self.commands.table.workload = Workload()
        # What is done here, no clone has to do.
        for interface in ("lo", "eth0"):
            identity.bring_up(interface)
        with contextlib.suppress(OSError):
            identity.prepare_names(self._hostname)
        self._available_memory = identity.available_memory()
        os.sync()
        # A collection would write to every object, and so unshare their pages in each clone.
        gc.freeze()
        await stream.send_event("done")

    async def _detach(self, request: Event, stream: Stream) -> None:
        """Before a save. The workload stays frozen until it has the time and randomness of its next life."""
        self._attached.clear()
        self._set_lease(None)
        self.commands.detach(keeps_streams=(keeps_streams := request.get("keeps_streams", False)))
        self._jobs.hold(not keeps_streams)
        self._tunnels.hold(not keeps_streams)
        self._workload.freeze(True)
        if request.get("sync"):  # So that the disk is of use even where the memory cannot be loaded.
            await asyncio.wait(
                [asyncio.ensure_future(asyncio.to_thread(linux.sync_file_system, self._disk.descriptor))],
                timeout=SYNC_SECONDS,
            )
        await stream.send_event("done")

    async def _wake(self, request: Event, stream: Stream) -> None:
        """After any standstill. A clone or a fork also learns who it is."""
        is_new = request["is_new"]
        steps: list[Callable[[], None]] = [
            lambda: identity.set_clock(request["time_ns"]),
            lambda: identity.reseed(bytes.fromhex(request["entropy"])),
            lambda: self._move_to(request["network"]),
            lambda: self._personalize(request["identity"]),
        ]
        for step in steps:
            # A workload may have rearranged /dev or the network, or filled its disk.
            with contextlib.suppress(*(() if is_new else (OSError,))):
                step()
        if not request["stays_frozen"]:
            self._set_lease(request.get("lease_seconds"))
        if not (request["stays_frozen"] or self._attached.is_set()):
            self._workload.freeze(False)
            self.commands.attach()
            self._jobs.hold(False)
            self._tunnels.hold(False)
            self._attached.set()
        await stream.send_event("done", version=VERSION)

    def _set_lease(self, seconds: float | None) -> None:
        """The workload stands still unless this is called again in time."""
        if self._lease_end:
            self._lease_end.cancel()
        if not self._is_leased.is_set():
            self._workload.freeze(False)
            self._is_leased.set()
        if seconds:
            self._lease_end = asyncio.get_running_loop().call_later(seconds, self._lose_lease)

    def _lose_lease(self) -> None:
        self._is_leased.clear()
        self._workload.freeze(True)

    async def _lease(self, request: Event, stream: Stream) -> None:
        self._set_lease(request["seconds"])
        await stream.send_event("done")

    async def _disk_use(self, request: Event, stream: Stream) -> None:
        blocks = os.fstatvfs(self._disk.descriptor)
        await stream.send_event("done", used=(blocks.f_blocks - blocks.f_bfree) * blocks.f_frsize)

    async def _trim(self, request: Event, stream: Stream) -> None:
        """So that what deleted files held is left out of the saved disk."""
        await asyncio.to_thread(linux.trim_file_system, self._disk.descriptor)
        await stream.send_event("done")

    async def _save_empty_dirs(self, request: Event, stream: Stream) -> None:
        """For the VM that takes over at a restart."""
        await self.commands.kill_all()
        await volumes.save_empty_dirs(self._disk, stream)

    def _move_to(self, network: Event | None) -> None:
        if network is None:
            return
        identity.set_address(network)
        if not self._tunnels.own_address:
            if not os.path.lexists(f"{self._disk.path}/upper/etc/resolv.conf"):  # A saved disk keeps its own.
                identity.set_resolver(network["gateway"])
        elif self._tunnels.own_address != network["address"]:
            volumes.reconnect()
        self._tunnels.own_address = network["address"]

    def _personalize(self, wanted: Event) -> None:
        self._defaults.user, self._defaults.workdir, self._defaults.env = (
            wanted["user"],
            wanted["workdir"],
            wanted["env"],
        )
        self._defaults.supplied = frozenset(wanted.get("supplied", ()))
        if wanted["machine_id"] != self._machine_id:
            former_name, self._hostname, self._machine_id = (
                self._hostname,
                wanted["hostname"],
                wanted["machine_id"],
            )
            self._metrics.begin_anew()
            self.commands.table.journal.clear()
            identity.set_names(self._hostname, self._machine_id, former_name)
            self._workload.limit(wanted["millicores"], min(wanted["memory"], self._available_memory))
            if wanted["workdir"].startswith("/"):  # As for a container.
                with contextlib.suppress(OSError):
                    os.makedirs(wanted["workdir"])
        if wanted["grow_disk_to"]:
            identity.grow_disk(self._disk.descriptor, wanted["grow_disk_to"])


def _as_stream_error(error: BaseException) -> StreamError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, StreamError):
        return error
    traceback.print_exception(error)
    return StreamError("failed", f"The sandbox's agent failed: {error}")


async def _serve_forever() -> None:
    agent = Agent()
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, agent.commands.table.reap)
    Port(boot.find_device("class/virtio-ports/*/name", boot.PORT_NAME), agent.on_open)
    await asyncio.Event().wait()


def main() -> None:
    # The kernel drops signals to process 1 that have no handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.umask(0o022)
    boot.load_drivers()
    asyncio.run(_serve_forever())
