"""Fetches what a sandbox takes from secrets and config maps, and gives its guest the part that is for it.

The values stay in the worker's memory. Those of network rules never reach the guest.
"""

import asyncio
import contextlib
import logging
from pathlib import Path

import certifi

from cubenode.control_plane.control import ControlPlane, Unreachable
from cubenode.network.occupants import Occupant
from cubenode.vm.channel import Channel
from cubespec.environment import CERTIFICATE_BUNDLE, TRUST_VARIABLES
from cubespec.messages import SandboxSpec
from cubespec.streams import Kind, StreamError
from cubespec.values import Folder, Values, expand

UPDATE_SECONDS = 20
RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class Configuring:
    def __init__(self, sandbox_id: str, spec: SandboxSpec, control: ControlPlane) -> None:
        self._id, self._spec, self._control = sandbox_id, spec, control
        self.values = Values()
        self.occupant: Occupant | None = None
        self._delivered: tuple[list[Folder], str] = [], ""
        self._lock = asyncio.Lock()

    async def fetch(self) -> None:
        async with self._lock:
            self.values = await self._control.values(self._id)
            if self.occupant:
                self.occupant.take(self.values)

    async def catch_up(self, channel: Channel, *, is_needed: bool) -> None:
        """With what changed while the guest stood still, or what an earlier worker had."""
        while is_needed and self.occupant and not self.occupant.has_values.is_set():
            try:
                await self.fetch()
            except Unreachable:
                await asyncio.sleep(RETRY_SECONDS)
        if is_needed:
            await self.update(channel)

    def variables(self) -> dict[str, str]:
        return self.values.environment(self._spec.env, self.occupant.slot.address if self.occupant else "")

    def command(self) -> list[str]:
        command = self._spec.command
        plain = len(command) - self.values.expanded_words
        return command[:plain] + expand(command[plain:], self._spec.env | self.variables())

    async def deliver(self, channel: Channel, variables: dict[str, str]) -> None:
        async with self._lock:
            values = self.values
            if not variables and self._delivered == (values.folders, values.authority):
                return
            trust = TRUST_VARIABLES if values.authority else {}
            request = {
                "event": "configure",
                "variables": {name: it for name, it in trust.items() if name not in self._spec.env}
                | variables,
                "authority": values.authority,
                "bundle": CERTIFICATE_BUNDLE,
            }
            with contextlib.closing(await channel.open(request, own=True)) as stream:
                if (await stream.receive_event("opened")).get("lacks_roots") and values.authority:
                    await stream.send_bytes(Kind.INPUT, Path(certifi.where()).read_bytes())
                for folder in values.folders:
                    await stream.send_event("folder", path=folder.path, sub_path=folder.sub_path)
                    for file in folder.files:
                        await stream.send_event("file", name=file.name, mode=file.mode)
                        await stream.send_bytes(Kind.INPUT, file.content)
                await stream.send_event("end_input")
                await stream.receive_event("done")
            self._delivered = values.folders, values.authority

    async def update(self, channel: Channel, variables: dict[str, str] | None = None) -> None:
        """For a guest that has run. It may have filled its disk, and must carry on all the same."""
        try:
            await asyncio.wait_for(self.deliver(channel, variables or {}), UPDATE_SECONDS)
        except (StreamError, TimeoutError) as error:
            log.warning(
                "Sandbox %s keeps its earlier files: %s", self._id, str(error) or "it does not answer"
            )
