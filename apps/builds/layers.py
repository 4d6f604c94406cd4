"""Layers in the store: squashfs files that a guest stacks with overlayfs, each with an index of its names."""

import asyncio
import base64
import contextlib
import io
import json
import subprocess
import tarfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from apps.builds.errors import BuildError
from apps.builds.root import Changes, Entry, Root, write_tar
from apps.builds.workspace import Workspace
from apps.common.database import in_database
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import LayerIndex

SQUASHFS_OPTIONS = ("--quiet", "--compressor=lz4", "--block-size=65536", "--exportable", "--no-skip")
# Builds read these without a VM, so an index has their contents.
INDEXED_FILES = ("etc/passwd", "etc/group", "etc/skel/")
MAX_INDEXED_BYTES = 1 << 20


class Layers:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._unpacked: dict[str, Root] = {}

    async def pack(self, changes: Changes) -> str:
        """Stores a layer, and returns its digest."""
        await self.make_readable(entry for _, entry in changes if entry)
        await asyncio.to_thread(_squash, changes, path := self._workspace.new_path())
        if path.stat().st_size > blobs.LARGEST_IMAGE:
            raise BuildError(f"A packed layer may hold at most {blobs.LARGEST_IMAGE >> 30} GiB.")
        digest = await self._workspace.store(path)
        path.unlink()
        await self._save_index(digest, changes)
        return digest

    async def load(self, digests: Sequence[str], root: Root | None = None) -> Root:
        """The root that they make. Its files have no contents until `make_readable`."""
        root = root or Root()
        for digest in digests:
            stored = await in_database(LayerIndex.objects.filter(pk=digest).first)
            data = stored.data if stored else await self._derive_index(digest)
            await asyncio.to_thread(_apply_index, root, digest, bytes(data))
        return root

    async def make_readable(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.stored and not entry.open and entry.size:
                digest, name = entry.stored
                found = (await self._unpack(digest)).find(name)
                assert found
                entry.open = found.open

    async def _unpack(self, digest: str) -> Root:
        if digest not in self._unpacked:
            self._unpacked[digest] = root = Root()
            await self._workspace.add_layer(root, await self._as_tar(digest), has_whiteouts=False)
        return self._unpacked[digest]

    async def _as_tar(self, digest: str) -> Path:
        packed, archive = await self._workspace.fetch(digest), self._workspace.new_path()
        await self._workspace.run("sqfs2tar", packed, output=archive)
        packed.unlink()
        return archive

    async def _derive_index(self, digest: str) -> bytes:
        """Only a whole image has none: a built-in one, or one from before there were layers."""
        return await self._save_index(digest, (await self._unpack(digest)).changes({}))

    async def _save_index(self, digest: str, changes: Changes) -> bytes:
        data = await asyncio.to_thread(_index, changes)
        index = LayerIndex(pk=digest, data=data)
        await in_database(LayerIndex.objects.bulk_create, [index], ignore_conflicts=True)
        return data


def _index(changes: Changes) -> bytes:
    """A row has a path, and then nothing for a removal, the first name of a hard link, or the fields."""
    rows: list[list[Any]] = []
    first_names: dict[Entry, str] = {}
    for path, it in changes:
        if it is None:
            rows.append([path])
        elif (first := first_names.setdefault(it, path)) != path:
            rows.append([path, first])
        else:
            is_indexed = path.startswith(INDEXED_FILES) and it.size <= MAX_INDEXED_BYTES
            content = base64.b64encode(b"".join(it.chunks())).decode() if is_indexed else ""
            fields = it.mode, it.uid, it.gid, it.modified, it.size, it.link_to, it.attributes
            rows.append([path, it.type.decode(), content, *fields])
    return zlib.compress(json.dumps(rows).encode(), 3)


def _opener(content: bytes) -> Callable[[], io.BytesIO]:
    return lambda: io.BytesIO(content)


def _apply_index(root: Root, digest: str, data: bytes) -> None:
    for path, *rest in json.loads(zlib.decompress(data)):
        if not rest:
            root.remove(path)
        elif len(rest) == 1:
            root.link(path, rest[0])
        else:
            entry = Entry(rest[0].encode(), *rest[2:])
            entry.stored = (digest, path) if entry.type == tarfile.REGTYPE else None
            entry.open = _opener(base64.b64decode(rest[1])) if rest[1] else None
            root.add(path, entry)


def _squash(changes: Changes, layer: Path) -> None:
    with layer.with_suffix(".log").open("w+", errors="replace") as complaints:
        process = subprocess.Popen(
            ["tar2sqfs", *SQUASHFS_OPTIONS, layer], stdin=subprocess.PIPE, stderr=complaints
        )
        with contextlib.suppress(BrokenPipeError), process:
            assert process.stdin
            write_tar(changes, process.stdin)
        if process.wait():
            complaints.seek(0)
            raise BuildError(f"The image cannot be packed: {complaints.read(1000)}")
