"""The node's copies of the parts of saved states, each under the digest that the store has it by.

A copy is not compressed, so that a VM can map it. It is in use while any other folder links to it.
"""

import asyncio
import contextlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from weakref import WeakValueDictionary

import zstandard

from cubenode import layout
from cubenode.control_plane.control import ControlPlane, Unreachable
from cubenode.control_plane.store import Store
from cubenode.errors import NodeError
from cubenode.host.usage import disk_is_full
from cubenode.threads import finish
from cubenode.vm import parts
from cubespec.messages import MAX_STATE_PARTS

TRANSFERS = 4  # At once, for each state.
COMPRESSION_LEVEL = 1
READ_BYTES = 1 << 20
TIDY_SECONDS = 5
SKIPPED_FRAME = b"\x50\x2a\x4d\x18"  # Zstandard's readers pass over it.

# An upload behind must not slow the sandbox that the pause made room for.
_BACKGROUND = ThreadPoolExecutor(2, "compressing", lambda: os.nice(10))


def _compress(source: Path, target: Path, owner: str) -> None:
    """The result names the file, so no two parts are equal, and each can go with its own sandbox."""
    name = f"{owner} {source.stat().st_ino} {source.stat().st_mtime_ns}".encode()
    with source.open("rb") as plain, target.open("wb") as file:
        file.write(SKIPPED_FRAME + len(name).to_bytes(4, "little") + name)
        compressor = zstandard.ZstdCompressor(COMPRESSION_LEVEL)
        compressor.copy_stream(plain, file, source.stat().st_size, READ_BYTES, READ_BYTES)


def _expand(source: Path, target: Path, most: int) -> None:
    with source.open("rb") as file, target.open("wb") as plain:
        reader = zstandard.ZstdDecompressor().stream_reader(file, READ_BYTES, read_across_frames=True)
        try:
            while chunk := reader.read(READ_BYTES):
                if plain.write(chunk) and plain.tell() > most:
                    raise NodeError("The saved state is damaged: a part is larger than its sandbox.")
        except zstandard.ZstdError as error:
            raise NodeError(f"The saved state is damaged: {error}") from None
    target.chmod(0o444)


class PartCache:
    def __init__(self, limit: int) -> None:
        """Copies are not synced, so none is trusted after the node has stopped, as at a power cut."""
        self._limit = limit
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        if not layout.PARTS_ARE_SOUND.exists():
            shutil.rmtree(layout.PARTS, ignore_errors=True)
        layout.PARTS.mkdir(0o700, exist_ok=True)
        layout.PARTS_ARE_SOUND.touch()
        self._digests = {it.stat().st_ino: it.name for it in layout.PARTS.iterdir()}

    def digest_of(self, path: Path) -> str | None:
        """None unless it has been in the store."""
        digest = self._digests.get(path.stat().st_ino)
        with contextlib.suppress(FileNotFoundError):  # Somebody may have emptied the cache by hand.
            return digest if digest and path.samefile(layout.PARTS / digest) else None
        return None

    def _add(self, digest: str, path: Path) -> None:
        for replaced in filter(None, [digest, self.digest_of(path)]):
            self._remove(layout.PARTS / replaced)
        (layout.PARTS / digest).hardlink_to(path)
        self._digests[path.stat().st_ino] = digest

    def _remove(self, copy: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._digests.pop(copy.stat().st_ino, None)
            copy.unlink()

    async def upload(self, path: Path, store: Store, owner: str, *, in_background: bool) -> str:
        draft = parts.new_path(layout.SCRATCH)
        try:
            await finish(_compress, path, draft, owner, executor=_BACKGROUND if in_background else None)
            self._add(digest := await store.put(draft, is_part=True), path)
        finally:
            draft.unlink(missing_ok=True)
        return digest

    async def fetch(self, digest: str, store: Store, target: Path, most: int) -> None:
        """Link it there. Forks that start together share one download, which is checked first."""
        async with self._locks.setdefault(digest, asyncio.Lock()):
            if (copy := layout.PARTS / digest).exists():
                target.hardlink_to(copy)
                return
            draft = parts.new_path(layout.SCRATCH)
            try:
                await store.get(digest, draft)
                await finish(_expand, draft, target, most)
                self._add(digest, target)
            finally:
                draft.unlink(missing_ok=True)

    def _unused(self) -> dict[Path, os.stat_result]:
        """The longest unused is first: a file's status changes with its number of links."""
        found = sorted(((it, it.stat()) for it in layout.PARTS.iterdir()), key=lambda it: it[1].st_ctime_ns)
        return {path: status for path, status in found if status.st_nlink == 1}

    def trim(self) -> None:
        """Images come first within the limit."""
        unused = self._unused()
        images = sum(it.stat().st_size for it in layout.IMAGES.iterdir() if not it.is_symlink())
        excess = images + sum(it.st_size for it in unused.values()) - self._limit
        for path, status in unused.items():
            if excess > 0 or disk_is_full():
                self._remove(path)
                excess -= status.st_size

    async def keep_tidy(self, control: ControlPlane) -> None:
        """What the store has dropped goes here too, such as a deleted sandbox's memory."""
        asked_at: dict[str, float] = {}
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            self.trim()
            asked_at = {it.name: asked_at.get(it.name, 0) for it in self._unused()}
            if due := sorted(asked_at, key=asked_at.__getitem__)[:MAX_STATE_PARTS]:
                with contextlib.suppress(Unreachable):
                    gone = await control.no_longer_stored(due)
                    asked_at |= dict.fromkeys(due, time.monotonic())
                    for path in self._unused().keys() & {layout.PARTS / it for it in gone}:
                        self._remove(path)
