"""Saves the logs and outputs of a sandbox that has ended, while its VM is still there."""

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import zstandard

from cubenode.control_plane.control import ControlPlane, Unreachable
from cubenode.control_plane.store import Store
from cubenode.errors import NodeError
from cubenode.sandboxes.saving import scratch_folder
from cubenode.threads import finish
from cubenode.vm.channel import Channel
from cubespec.messages import Results, SavedOutput
from cubespec.quantity import format_bytes
from cubespec.resources import DISK
from cubespec.streams import Kind, StreamError, decode_event

if TYPE_CHECKING:
    from cubenode.sandboxes.sandbox import Sandbox

COMPRESSION_LEVEL = 1
SILENCE_SECONDS, LONGEST_SECONDS = 60, 3600
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 15

log = logging.getLogger(__name__)


class ResultSaver:
    def __init__(self, sandbox: "Sandbox", control: ControlPlane) -> None:
        self._sandbox, self._store = sandbox, Store(control, f"results/{sandbox.order.id}")
        self.saved = sandbox.record.report.results if sandbox.record.report else None
        self._room = 0

    async def save(self, *, has_failed: bool) -> Results | None:
        """The VM has the only copy, so the room stays taken for as long as the store is waited for."""
        delay = FIRST_RETRY_SECONDS
        while self._sandbox.order.spec.keeps_results and not self.saved:
            try:
                self.saved = Results(
                    logs=await self._save_logs(has_failed), outputs=await self._save_outputs()
                )
            except (Unreachable, NodeError, OSError) as error:
                log.warning("The results of sandbox %s are not stored: %s", self._sandbox.order.id, error)
                await asyncio.sleep(delay)
                delay = min(2 * delay, LONGEST_RETRY_SECONDS)
        return self.saved

    async def _put(self, path: Path) -> str:
        """Asking for it afterwards has the store keep it for this sandbox."""
        if not await self._store.has(digest := await self._store.put(path)):
            raise NodeError("The store has lost a file that it had just taken.")
        return digest

    async def _save_logs(self, has_failed: bool) -> dict[str, str]:
        texts = {"main": self._sandbox.logs["main"].contents()}
        if has_failed:
            texts["console"] = self._sandbox.logs["console"].contents()
        with contextlib.suppress(FileNotFoundError):
            texts["previous"] = self._sandbox.carryover.log.read_bytes()
        digests = {}
        with scratch_folder() as folder:
            for name in filter(texts.get, texts):
                (folder / name).write_bytes(await finish(zstandard.compress, texts[name], COMPRESSION_LEVEL))
                digests[name] = await self._put(folder / name)
        return digests

    async def _save_outputs(self) -> list[SavedOutput]:
        spec, machine = self._sandbox.order.spec, self._sandbox.machine
        if machine is None:
            return [SavedOutput(problem="Its VM was gone.")] * len(spec.outputs)
        self._room = spec.limits[DISK]
        return [await self._save_output(machine.channel, path) for path in spec.outputs]

    async def _save_output(self, channel: Channel, path: str) -> SavedOutput:
        with scratch_folder() as folder:
            problem, room = "", self._room
            try:
                async with asyncio.timeout(LONGEST_SECONDS):
                    await self._copy(channel, path, folder / "output")
            except TimeoutError:
                problem = "The sandbox took too long to send it."
            except StreamError as error:
                problem = error.message.removeprefix(f"{path}: ")
            digest = await self._put(folder / "output") if self._room < room else None
            return SavedOutput(digest=digest, problem=problem)

    async def _copy(self, channel: Channel, path: str, target: Path) -> None:
        """What has arrived before an error stays readable."""
        request = {"event": "read_output", "path": path}
        with (
            zstandard.ZstdCompressor(COMPRESSION_LEVEL).stream_writer(target.open("wb")) as file,
            contextlib.closing(await channel.open(request, own=True)) as stream,
        ):
            await asyncio.wait_for(stream.receive_event("opened"), SILENCE_SECONDS)
            while (message := await asyncio.wait_for(stream.receive(), SILENCE_SECONDS))[0] is not Kind.EVENT:
                if len(message[1]) > self._room:
                    most = format_bytes(self._sandbox.order.spec.limits[DISK])
                    raise StreamError("too_large", f"The outputs are larger than the disk limit of {most}.")
                self._room -= len(message[1])
                file.write(message[1])
            decode_event(message[1])  # This raises the guest's error.
