"""The root that a build is working on: as layers in the store, as a tree in memory, and in a VM."""

import asyncio
from collections.abc import Awaitable, Callable

from apps.builds import actions, cache
from apps.builds.layers import Layers
from apps.builds.plan import DEFAULT_PATH, Image
from apps.builds.root import Listing, Root
from apps.builds.steps import Vm
from apps.builds.workspace import Workspace
from apps.common.database import in_database
from apps.sandboxes.models import Sandbox
from cubespec.messages import MAX_LAYERS

MERGED_LAYERS = MAX_LAYERS // 2
# Beyond these, a new VM on the layers is quicker than sending the changes to the one that runs.
MOST_SENT_ENTRIES = 2000
MOST_SENT_BYTES = 64 << 20


class WorkingRoot:
    def __init__(self, workspace: Workspace, start: Callable[[tuple[str, ...]], Awaitable[Sandbox]]) -> None:
        self.workspace, self.store, self._start = workspace, Layers(workspace), start
        self.layers: tuple[str, ...] = ()
        self._root: Root | None = None  # It is loaded only once a step is not cached.
        self._packed: Listing = {}  # What the layers hold.
        self._vm: Vm | None = None

    async def move_to(self, layers: tuple[str, ...]) -> None:
        if self._root and layers[: len(self.layers)] == self.layers:
            self._packed = (await self.store.load(layers[len(self.layers) :], self._root)).listing()
        else:
            self._root = None
            await self.stop_vm()
        self.layers = layers

    async def root(self) -> Root:
        if not self._root:
            self._root = await self.store.load(self.layers)
            self._packed = self._root.listing()
        return self._root

    async def has_programs(self, *names: str) -> bool:
        root, folders = await self.root(), DEFAULT_PATH.split(":")
        return all(any(root.find(f"{folder}/{name}") for folder in folders) for name in names)

    async def step(
        self,
        identity: object,
        change: Callable[[], Awaitable[None]],
        *,
        is_fresh: bool = False,
        waits: bool = True,
    ) -> bool:
        """Changes the root and adds that as a layer. Returns whether the cache had the result instead."""

        async def work() -> Image:
            await change()
            await self._pack()
            return Image(self.layers, {})

        key = cache.key_of(self.layers, identity)
        image, was_cached = await cache.once(
            self.workspace, key, work, is_fresh=is_fresh, waits=waits, has_vm=lambda: self._vm is not None
        )
        if was_cached:
            await self.move_to(image.layers)
        return was_cached

    async def image(self) -> tuple[str, ...]:
        """The layers, of which a VM needs at least one."""
        if not self.layers:
            await self.step("empty", lambda: asyncio.sleep(0), waits=False)
        return self.layers

    async def _pack(self) -> None:
        root = await self.root()
        if (changes := await asyncio.to_thread(root.changes, self._packed)) or not self.layers:
            self.layers, self._packed = (*self.layers, await self.store.pack(changes)), root.listing()
        if len(self.layers) > MAX_LAYERS + 1:
            kept = self.layers[:-MERGED_LAYERS]
            before = (merged := await self.store.load(kept)).listing()
            await self.store.load(self.layers[-MERGED_LAYERS:], merged)
            self.layers = (*kept, await self.store.pack(merged.changes(before)))

    async def vm(self) -> Vm:
        """One whose root is that in memory."""
        root = await self.root()
        if self._vm:
            changes = await asyncio.to_thread(root.changes, self._vm.known)
            if len(changes) > MOST_SENT_ENTRIES or sum(it.size for _, it in changes if it) > MOST_SENT_BYTES:
                await self.stop_vm()
        if not self._vm:
            sandbox = await self._start(self.layers or (await self.store.pack([]),))
            self._vm = Vm(self.workspace, sandbox, self._packed)
            changes = await asyncio.to_thread(root.changes, self._packed)
        await self.store.make_readable(it for _, it in changes if it)
        await self._vm.put(changes)
        return self._vm

    async def stop_vm(self) -> None:
        if self._vm:
            self._vm = None
            await in_database(actions.remove_sandboxes, self.workspace.build)
