"""The images and layers that a node has fetched, each under its digest."""

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from cubenode import layout
from cubenode.control_plane.store import Store


class ImageCache:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pins: Counter[str] = Counter()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextlib.contextmanager
    def pinned(self, *names: str) -> Iterator[None]:
        """Keep images that no VM uses yet."""
        self._pins.update(names)
        try:
            yield
        finally:
            self._pins -= Counter(names)

    async def fetch_all(self, names: Sequence[str], store: Store) -> list[Path]:
        return [await self.fetch(name, store) for name in names]

    async def fetch(self, name: str, store: Store) -> Path:
        path, draft = layout.image(name), layout.SCRATCH / f"image-{name}"
        async with self._locks.setdefault(name, asyncio.Lock()):
            if not path.exists():
                try:
                    await store.get(name, draft, what="The template's image")
                    draft.chmod(0o444)
                    with draft.open("rb") as file:
                        await asyncio.to_thread(os.fsync, file.fileno())
                    draft.rename(path)
                finally:
                    draft.unlink(missing_ok=True)
        if not path.is_symlink():  # Its time of change is part of its snapshots' names.
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
        return path

    def surplus(self, in_use: set[Path]) -> list[Path]:
        """Those that must go for the rest to be within the limit, the longest unused first."""
        fetched = {path: path.stat() for path in layout.IMAGES.iterdir() if not path.is_symlink()}
        excess, going = sum(it.st_size for it in fetched.values()) - self._limit, []
        for path in sorted(fetched, key=lambda it: fetched[it].st_atime_ns):
            if excess > 0 and path not in in_use and path.stem not in self._pins:
                excess -= fetched[path].st_size
                going.append(path)
        return going
