"""Process 1: boots the sandbox, then serves its node's requests."""

import asyncio
import contextlib
import encodings.ascii  # noqa: F401  Nothing can be imported once the initramfs is gone.
import gc
import os
import signal
import traceback
from collections.abc import Awaitable, Callable

from cubenode.guest import boot, identity
from cubenode.guest.commands import Commands
from cubenode.guest.files import Files
from cubenode.guest.mux import MuxStream
from cubenode.guest.port import Port
from cubenode.guest.processes import Defaults
from cubespec.streams import Event, Stream, StreamError, decode_event

Operation = Callable[[Event, Stream], Awaitable[None]]


class Agent:
    def __init__(self) -> None:
        self._defaults = Defaults()
        self._disk = -1
        self._available_memory = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self.commands = Commands(self._defaults)
        files = Files(self._defaults)
        self._operations: dict[str, Operation] = {
            "mount_root": self._mount_root,
            "personalize": self._personalize,
            "detach": self.commands.detach,
            "wake": self._wake,
            "terminate": self.commands.terminate,
            "exec": self.commands.execute,
            "start_main": self.commands.start_main,
            "follow_main": self.commands.follow_main,
            "list_processes": self.commands.list_running,
            "signal": self.commands.send_signal,
            "read_file": files.read,
            "write_file": files.write,
            "link": files.link,
            "stat": files.stat,
            "make_directory": files.make_directory,
            "list_directory": files.list_directory,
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
            await self._operations[request["event"]](request, stream)
        except Exception as error:
            with contextlib.suppress(StreamError):
                await stream.send_error(_as_stream_error(error))
        finally:
            stream.close()

    async def _mount_root(self, request: Event, stream: Stream) -> None:
        identity.reseed(bytes.fromhex(request["entropy"]))
        self._disk = boot.enter_root()
        identity.bring_up("lo")
        self._available_memory = identity.available_memory()
        os.sync()
        # A collection would write to every object, and so unshare their pages in each clone.
        gc.freeze()
        await stream.send_event("done")

    async def _wake(self, request: Event, stream: Stream) -> None:
        with contextlib.suppress(OSError):  # The workload may have rearranged /dev or the network.
            _catch_up(request)
        self.commands.attach()
        await stream.send_event("done")

    async def _personalize(self, request: Event, stream: Stream) -> None:
        _catch_up(request)
        identity.set_names(request["hostname"], request["machine_id"])
        identity.set_limits(request["millicores"], min(request["memory"], self._available_memory))
        if request["grow_disk_to"]:
            identity.grow_disk(self._disk, request["grow_disk_to"])
        self._defaults.user = request["user"]
        self._defaults.workdir = request["workdir"]
        self._defaults.env = request["env"]
        await stream.send_event("done")


def _catch_up(request: Event) -> None:
    identity.set_clock(request["time_ns"])
    identity.reseed(bytes.fromhex(request["entropy"]))
    identity.set_address(request["network"])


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
