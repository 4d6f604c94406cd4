"""What a sandbox keeps across a restart, which gives it a new VM: its emptyDirs, and its last run's log."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import Container
from pathlib import Path

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.logs import Log
from cubenode.vm.channel import Channel
from cubenode.vm.machine import Machine
from cubespec.messages import SandboxSpec
from cubespec.resources import DISK
from cubespec.streams import CHUNK, Kind, Stream, StreamError, decode_event

SAVE_SECONDS = 480
UNUSED_SECONDS = 900  # Well above the longest back-off.


class Carryover:
    """The archive of the emptyDirs goes from one guest to the next. The node never reads it."""

    def __init__(self, sandbox_id: str) -> None:
        self._folder = layout.RESTARTS / sandbox_id
        self._archive = self._folder / "empty-dirs"
        self.log = self._folder / "last-run.log"
        self._saving = asyncio.Lock()

    @property
    def has_empty_dirs(self) -> bool:
        return self._archive.exists()

    def prepared(self, path: Path) -> Path:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        return path

    def keep_log(self, contents: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk costs the log, not the restart.
            self.prepared(self.log).write_bytes(contents)

    def previous_log(self) -> Log:
        if not self.log.exists():
            raise StreamError("not_found", "Its node has no log of an earlier run.")
        (previous := Log(self.log)).end()
        return previous

    async def save_empty_dirs(self, machine: Machine | None, spec: SandboxSpec) -> str:
        """Unless there are none, or they are saved already. Returns why they are lost, if they are."""
        async with self._saving:
            if machine is None or self.has_empty_dirs or all(mount.volume for mount in spec.mounts):
                return ""
            return await self._save(machine, spec)

    async def _save(self, machine: Machine, spec: SandboxSpec) -> str:
        draft = self._archive.with_suffix(".draft")
        try:
            async with asyncio.timeout(SAVE_SECONDS):
                with contextlib.closing(
                    await machine.channel.open({"event": "save_empty_dirs"}, own=True)
                ) as stream:
                    await _receive(stream, self.prepared(draft), spec.limits[DISK])
            draft.replace(self._archive)
        except TimeoutError:
            return f"It took over {SAVE_SECONDS} s to copy."
        except (NodeError, StreamError, OSError) as error:
            return str(error)
        finally:
            draft.unlink(missing_ok=True)
        return ""

    async def restore_empty_dirs(self, channel: Channel) -> None:
        if not self.has_empty_dirs:
            return
        with contextlib.closing(await channel.open({"event": "restore_empty_dirs"}, own=True)) as stream:
            with self._archive.open("rb") as file, contextlib.suppress(StreamError):  # Its answer says why.
                while chunk := file.read(CHUNK):
                    await stream.send(Kind.INPUT, chunk)
                await stream.send_event("end_input")
            await stream.receive_event("done")

    def forget_empty_dirs(self) -> None:
        self._archive.unlink(missing_ok=True)


async def _receive(stream: Stream, output: Path, most_bytes: int) -> None:
    with output.open("wb") as file:
        while (message := await stream.receive())[0] is not Kind.EVENT:
            file.write(message[1])
            if file.tell() > most_bytes:
                raise NodeError("Its copy is larger than the sandbox's disk.")
    decode_event(message[1])  # This raises the guest's error.


class Pruner:
    """An evicted sandbox may come back, so its emptyDirs wait a while. Nothing else outlasts its use."""

    def __init__(self) -> None:
        self._unused_since: dict[str, float] = {}

    def prune(self, assigned: Container[str], running: Container[str]) -> None:
        now, unused_since = time.monotonic(), {}
        for name in (folder.name for folder in layout.RESTARTS.glob("*")):
            if (carryover := Carryover(name)).has_empty_dirs and name not in running:
                unused_since[name] = self._unused_since.get(name, now)
                if now - unused_since[name] > UNUSED_SECONDS:
                    carryover.forget_empty_dirs()
            if name not in assigned and not carryover.has_empty_dirs:
                shutil.rmtree(layout.RESTARTS / name, ignore_errors=True)
        self._unused_since = unused_since
