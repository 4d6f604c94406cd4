"""The files that came with a recipe, as a root to copy from."""

import asyncio
import io
import lzma
import tarfile
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from e2b_dockerfile_utils import PatternMatcher

from apps.builds.errors import BuildError
from apps.builds.plan import Context, File
from apps.builds.root import MAX_BYTES, Entry, Member, Root, file_entry
from apps.builds.workspace import Workspace
from cubespec.manifests.encoding import decode
from cubespec.manifests.errors import ManifestError

IGNORE_FILE = ".dockerignore"
MAX_IGNORE_BYTES = 64 << 10
UNREADABLE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError)


async def load(workspace: Workspace, context: Context) -> Root:
    root = Root()
    if context.upload:
        try:
            plain = await asyncio.to_thread(decompress, await workspace.fetch(context.upload))
        except UNREADABLE as error:
            cause = str(error).partition("\n")[0].rstrip(":")
            raise BuildError(
                f"The context is no tar archive, plain or with gzip, bzip2 or xz: {cause}"
            ) from None
        await workspace.add_layer(root, plain, has_whiteouts=False)
    await add_files(workspace, root, context.files)
    try:
        ignore = _own_patterns(root) if context.ignore is None else context.ignore
        matcher = PatternMatcher(ignore.splitlines())
    except ManifestError as error:
        raise BuildError(str(error)) from None
    except ValueError as error:
        raise BuildError(f"{IGNORE_FILE}: {error}") from None
    if matcher.patterns:
        await asyncio.to_thread(_leave_out, root, matcher)
    return root


async def add_files(workspace: Workspace, root: Root, files: Iterable[File]) -> None:
    for file in files:
        entry = file_entry(file.content.encode(), file.mode, int(time.time()))
        if file.upload:
            _read_from(entry, await workspace.fetch(file.upload))
        if root.folder(file.path):
            raise BuildError(f"{file.path} is a folder, so it cannot be written as a file.")
        root.add(root.resolve(file.path), entry)


def _read_from(entry: Entry, path: Path) -> None:
    entry.size, entry.open = path.stat().st_size, lambda: _Closing(path)


class _Closing(io.FileIO):
    """A recipe may have more files than a process may keep open, so each closes when it is dropped."""

    def __del__(self) -> None:
        self.close()


def decompress(path: Path) -> Path:
    """A plain copy of a tar archive, since its files are read in any order."""
    with (
        tarfile.open(path, tarinfo=Member) as archive,
        (plain := path.with_suffix(".tar")).open("wb") as file,
    ):
        archive.fileobj.seek(0)
        while chunk := archive.fileobj.read(1 << 20):
            file.write(chunk)
            if file.tell() > MAX_BYTES:
                raise BuildError(f"An archive may hold at most {MAX_BYTES >> 30} GiB.")
    path.unlink()
    return plain


def _own_patterns(root: Root) -> str:
    if (entry := root.find(root.resolve(IGNORE_FILE)) or Entry()).size > MAX_IGNORE_BYTES:
        raise ValueError(f"it may hold at most {MAX_IGNORE_BYTES >> 10} KiB")
    return decode(b"".join(entry.chunks()), IGNORE_FILE)


def _leave_out(root: Root, matcher: PatternMatcher) -> None:
    """A folder that is ignored stays for the sake of an exception in it."""
    for path, entry in reversed(root.listing().items()):
        if not entry.children and matcher.matches(path):
            root.remove(path)
