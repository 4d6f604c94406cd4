"""One build's scratch folder, its log, and the programs that it runs on this machine."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import subprocess
import tarfile
from collections import deque
from pathlib import Path

from django.core.files import File

from apps.builds.errors import BuildError
from apps.builds.root import MAX_BYTES, Member, Root
from apps.common.database import in_database
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Blob

SQUASHFS_OPTIONS = ("--quiet", "--compressor=lz4", "--block-size=65536", "--exportable", "--no-skip")
MAX_UNSAVED_LOG = 256 << 10


class Workshop:
    def __init__(self, folder: Path, held: contextlib.ExitStack) -> None:
        self.folder, self.held = folder, held
        self.unsaved_log = ""

    def write(self, text: str) -> None:
        self.unsaved_log = (self.unsaved_log + text)[-MAX_UNSAVED_LOG:]

    def announce(self, step: str) -> None:
        self.write(f"==> {step}\n")

    async def run(self, *command: str | Path, output: Path | None = None) -> str:
        """Returns its last line. What it prints goes to the log, but for the standard output to `output`."""
        guards = ["setpriv", "--pdeathsig=TERM", "prlimit", f"--fsize={MAX_BYTES}"]
        with output.open("wb") if output else contextlib.nullcontext() as file:
            process = await asyncio.create_subprocess_exec(
                *guards,
                *command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=file or subprocess.PIPE,
                stderr=subprocess.PIPE if file else subprocess.STDOUT,
                limit=1 << 20,
            )
        said, last = process.stdout or process.stderr, deque([""], maxlen=1)
        assert said
        try:
            async for line in said:
                self.write(text := line.decode(errors="replace"))
                last.append(text.strip() or last[0])
            if await process.wait():
                raise BuildError(last[0] or f"{command[0]} ended with status {process.returncode}.")
        finally:
            if process.returncode is None:
                process.terminate()
                await process.wait()
        return last[0]

    async def add_layer(self, root: Root, layer: Path) -> None:
        if not layer.stat().st_size:
            return
        try:
            archive = self.held.enter_context(tarfile.TarFile(layer, tarinfo=Member))
            await asyncio.to_thread(root.add_layer, archive)
        except tarfile.TarError as error:
            raise BuildError(f"A layer is not a sound tar archive: {error}") from None

    async def fetch(self, digest: str, name: str) -> Path:
        def copy() -> None:
            with (
                blobs.failures_explained("give it back"),
                blobs.open_stored(Blob(pk=digest)) as stored,
                path.open("wb") as file,
            ):
                shutil.copyfileobj(stored, file, 1 << 20)

        path = self.folder / name
        await asyncio.to_thread(copy)
        if await asyncio.to_thread(_digest, path) != digest:
            raise BuildError(f"The stored file {digest[:12]} is damaged.")
        return path

    async def store(self, path: Path) -> str:
        def save() -> None:
            with blobs.failures_explained("take it"), path.open("rb") as file:
                if not blobs.keep_if_stored(digest):
                    blobs.store(digest, File(file))

        digest = await asyncio.to_thread(_digest, path)
        await in_database(save)
        return digest

    async def pack(self, root: Root) -> str:
        """Store a root as an image, and return its digest."""
        self.announce("Packing the image")
        image = self.folder / f"{os.urandom(4).hex()}.squashfs"
        await asyncio.to_thread(_squash, root, image)
        if image.stat().st_size > blobs.LARGEST_IMAGE:
            raise BuildError(f"A packed image may hold at most {blobs.LARGEST_IMAGE >> 30} GiB.")
        return await self.store(image)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _squash(root: Root, image: Path) -> None:
    with image.with_suffix(".log").open("w+", errors="replace") as complaints:
        process = subprocess.Popen(
            ["tar2sqfs", *SQUASHFS_OPTIONS, image], stdin=subprocess.PIPE, stderr=complaints
        )
        with contextlib.suppress(BrokenPipeError), process:
            assert process.stdin
            root.write(process.stdin)
        if process.wait():
            complaints.seek(0)
            raise BuildError(f"The image cannot be packed: {complaints.read(1000)}")
