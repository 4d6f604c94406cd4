"""Saved states that are durable on this node, and are uploaded behind. Each is a folder of links."""

import asyncio
import contextlib
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakValueDictionary

from cubenode import layout
from cubenode.control_plane.control import ControlPlane, Unreachable, Unwanted
from cubenode.control_plane.store import Store
from cubenode.errors import NodeError
from cubenode.host.part_cache import PartCache
from cubenode.sandboxes import saving
from cubenode.sandboxes.saving import Captured
from cubenode.threads import finish
from cubenode.vm import parts
from cubenode.vm.snapshots import Snapshot, Snapshots
from cubespec.messages import HeldState, UploadEnd

DESCRIPTION = "state.json"
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 15
LINGER_SECONDS = 2  # An order that names it may be on its way.

log = logging.getLogger(__name__)


def stored_states() -> dict[str, Captured]:
    """Those that an earlier worker left. One without a description was never reported."""
    found = {}
    for folder in layout.HELD.iterdir():
        try:
            found[folder.name] = Captured.model_validate_json((folder / DESCRIPTION).read_bytes())
        except (FileNotFoundError, ValueError):
            shutil.rmtree(folder)
    return found


def _write(folder: Path, captured: Captured) -> Captured:
    folder.mkdir(0o700)
    held = captured.model_copy(update={"parts": captured.parts.linked_into(folder)})
    (folder / DESCRIPTION).write_text(held.model_dump_json())
    parts.sync([*held.parts.files, folder / DESCRIPTION, folder, folder.parent])
    return held


class HeldStates:
    def __init__(
        self, states: dict[str, Captured], control: ControlPlane, snapshots: Snapshots, cache: PartCache
    ) -> None:
        self._states, self._control, self._snapshots, self._cache = states, control, snapshots, cache
        self._uploads: dict[str, asyncio.Task[None]] = {}
        self._lingering: set[str] = set()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        for name, state in states.items():
            snapshots.hold(Snapshot(state.snapshot), f"held-{name}")

    def get(self, name: str) -> Captured | None:
        return self._states.get(name)

    def is_uploading(self, name: str) -> bool:
        return name in self._uploads and name not in self._lingering

    async def add(self, captured: Captured) -> HeldState:
        name = os.urandom(16).hex()
        try:
            self._states[name] = held = await finish(_write, layout.HELD / name, captured)
        except BaseException:
            shutil.rmtree(layout.HELD / name, ignore_errors=True)
            raise
        self._snapshots.hold(Snapshot(held.snapshot), f"held-{name}")
        size = sum(it.stat().st_size for it in held.parts.files)
        return HeldState(name=name, bytes=size, platform=held.platform)

    def upload(self, name: str) -> None:
        """Once the control plane has heard of it, or never will. It goes when that no longer wants it."""
        if name in self._states and name not in self._uploads:
            self._uploads[name] = asyncio.create_task(self._upload(name))

    def upload_all(self, *, but: Iterable[str]) -> None:
        for name in self._states.keys() - set(but):
            self.upload(name)

    async def report_lost(self, expected: Iterable[str]) -> None:
        for name in set(expected) - self._states.keys():
            with contextlib.suppress(Unreachable):  # The next heartbeat names it again.
                await self._control.end_upload(name, UploadEnd())

    async def _upload(self, name: str) -> None:
        state, store = self._states[name], Store(self._control, f"held/{name}")
        delay = FIRST_RETRY_SECONDS
        # A sandbox's states share parts, so each waits for the one before it.
        async with self._turns.setdefault(state.sandbox_id, asyncio.Lock()):
            while True:
                try:
                    stored = await saving.upload(state, store, self._cache, in_background=True)
                    await self._control.end_upload(name, UploadEnd(state=stored))
                    break
                except Unwanted:
                    break
                except (Unreachable, NodeError, OSError) as error:
                    log.warning("The state of sandbox %s is not uploaded yet: %s", state.sandbox_id, error)
                await asyncio.sleep(delay)
                delay = min(2 * delay, LONGEST_RETRY_SECONDS)
        self._lingering.add(name)
        await asyncio.sleep(LINGER_SECONDS)
        self._lingering.remove(name)
        del self._states[name], self._uploads[name]
        await finish(shutil.rmtree, layout.HELD / name, True)
        self._snapshots.release(f"held-{name}")

    async def shut_down(self) -> None:
        for upload in (uploads := list(self._uploads.values())):
            upload.cancel()
        await asyncio.gather(*uploads, return_exceptions=True)
