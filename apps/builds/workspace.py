"""One build's scratch folder, its log, and the programs that it runs on this machine."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import subprocess
import tarfile
from collections import deque
from collections.abc import Callable
from pathlib import Path

from django.core.files import File

from apps.builds import actions
from apps.builds.errors import BuildError
from apps.builds.root import MAX_BYTES, Member, Root
from apps.common.database import in_database, in_store
from apps.common.errors import Refusal
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Blob, Build

MAX_UNSAVED_LOG = 256 << 10
KEPT_OUTPUT = 2000
STORE_RETRY_SECONDS = (1, 2, 4, 8, 15, 30)


class Workspace:
    def __init__(self, folder: Path, held: contextlib.ExitStack, build: Build) -> None:
        self.folder, self.held, self.build = folder, held, build
        self.unsaved_log = ""
        self.last_output = ""  # Of the current step.

    def write(self, text: str) -> None:
        self.unsaved_log = (self.unsaved_log + text)[-MAX_UNSAVED_LOG:]
        self.last_output = (self.last_output + text)[-KEPT_OUTPUT:]

    def announce(self, step: str) -> None:
        self.write("\n" * (self.last_output[-1:] not in ("", "\n")) + f"==> {step}\n")
        self.last_output = ""

    def announce_once(self, step: str, remark: str = "") -> None:
        """A build that had to wait begins anew, and does not repeat what its log has."""
        if f"==> {step}" not in self.build.log:
            self.announce(step + remark)

    def new_path(self) -> Path:
        return self.folder / os.urandom(8).hex()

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

    async def add_layer(self, root: Root, layer: Path, *, has_whiteouts: bool = True) -> None:
        if not layer.stat().st_size:
            return
        try:
            archive = self.held.enter_context(tarfile.TarFile(layer, tarinfo=Member))
            await asyncio.to_thread(root.add_layer, archive, has_whiteouts=has_whiteouts)
        except tarfile.TarError as error:
            raise BuildError(f"A layer is not a sound tar archive: {error}") from None

    async def fetch(self, digest: str) -> Path:
        def copy() -> None:
            with (
                blobs.failures_explained("give it back"),
                blobs.open_stored(Blob(pk=digest)) as stored,
                path.open("wb") as file,
            ):
                shutil.copyfileobj(stored, file, 1 << 20)

        path = self.new_path()
        await self._with_retries(copy)
        if await asyncio.to_thread(_digest, path) != digest:
            raise BuildError(f"The stored file {digest[:12]} is damaged.")
        return path

    async def store(self, path: Path, *, is_built_in: bool = False) -> str:
        def save() -> None:
            with blobs.failures_explained("take it"), path.open("rb") as file:
                if not blobs.keep_if_stored(digest):
                    blobs.store(digest, File(file))

        digest = await asyncio.to_thread(_digest, path)
        if not is_built_in:
            await in_database(actions.charge, self.build, digest, path.stat().st_size)
        await self._with_retries(save)
        return digest

    async def _with_retries(self, use_store: Callable[[], None]) -> None:
        """A step may have taken hours, which a short outage of the store must not cost."""
        for seconds in STORE_RETRY_SECONDS:
            try:
                await in_store(use_store)
                return
            except Refusal as refusal:
                if refusal.code != "store_failed":
                    raise
                self.announce(f"{refusal}. Retrying in {seconds} s")
            await asyncio.sleep(seconds)
        await in_store(use_store)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
