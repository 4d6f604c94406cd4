"""COPY and ADD, from one root in memory to another."""

import asyncio
import fnmatch
import hashlib
import posixpath
import re
import tarfile
import time
from dataclasses import replace
from pathlib import Path

from apps.builds import accounts, contexts
from apps.builds.errors import BuildError
from apps.builds.plan import Context, Copy
from apps.builds.root import Entry, Member, Root
from apps.builds.workspace import Workspace

Selection = list[tuple[str, Entry]]  # Each source by its last name.

_WILDCARD = re.compile(r"[*?\[]")
_ZSTD_TAR = re.compile(r".*\.(tar\.zstd?|tzst)")


def select(source: Root, step: Copy) -> Selection:
    """As in Docker, a wildcard may match nothing."""
    selection = []
    for given in step.paths:
        pattern = posixpath.normpath("/" + given.lstrip("/"))
        is_plain = not (step.has_wildcards and _WILDCARD.search(pattern))
        for path in [pattern] if is_plain else _matches(source, pattern):
            followed = source.find(source.resolve(path)) if step.follows_links else None
            if entry := followed or source.find(path):
                selection.append((posixpath.basename(path), entry))
            elif is_plain:
                where = (
                    "context, or .dockerignore leaves it out"
                    if isinstance(step.source, Context)
                    else "source"
                )
                raise BuildError(f"{given[:200]!r} is not in the {where}.")
    return selection


def _matches(source: Root, pattern: str) -> list[str]:
    paths = [""]
    for part in pattern.strip("/").replace("[^", "[!").split("/"):
        paths = [
            f"{path}/{name}"
            for path in paths
            for name in sorted((source.folder(path) or Entry()).children)
            if fnmatch.fnmatchcase(name, part)
        ][:1_000_000]
    return paths


def entries_of(selection: Selection) -> Selection:
    return [(f"{name}/{path}", entry) for name, top in selection for path, entry in [("", top), *top.walk()]]


def fingerprint(selection: Selection) -> str:
    """It leaves out times and owners, which differ between two checkouts of the same files."""
    seen = hashlib.sha256()
    for name, top in selection:
        for path, it in [("", top), *sorted(top.walk(), key=lambda pair: pair[0])]:
            mode = 0 if it is top and it.is_folder else it.mode  # Only a folder's contents are copied.
            seen.update(ascii((name, path, it.type, mode, it.size, it.link_to, it.attributes)).encode())
            for chunk in it.chunks():
                seen.update(chunk)
    return seen.hexdigest()


class Copier:
    def __init__(self, workspace: Workspace, root: Root, step: Copy) -> None:
        self._workspace, self._root, self._step = workspace, root, step
        self._owner = accounts.look_up(root, step.owner) if step.owner else None
        uid, gid, _ = self._owner or accounts.Account(0, 0)
        self._new_folder = Entry(uid=uid, gid=gid, modified=int(time.time()))
        self._copies: dict[Entry, Entry] = {}  # So that hard links stay.

    async def copy(self, selection: Selection) -> None:
        destination, keeps_owners = self._step.destination, not isinstance(self._step.source, Context)
        if destination.startswith("~"):
            destination = accounts.look_up(self._root, self._step.user).home + destination[1:]
        is_folder = destination.endswith("/") or bool(self._root.folder(destination))
        for name, entry in selection:
            if entry.is_folder:
                self._put_contents(entry, destination, keeps_owners)
            elif self._step.unpacks and (unpacked := await self._unpack(name, entry)):
                self._put_contents(unpacked, destination, keeps_owners=True)
            elif len(selection) > 1 and not is_folder:
                raise BuildError(
                    f"With several sources, the destination must end with a slash: {destination}/"
                )
            else:
                path = posixpath.join(destination, name) if is_folder else self._root.resolve(destination)
                make_folder(self._root, posixpath.dirname(path), self._new_folder)
                self._put(path, entry, keeps_owners)

    def _put_contents(self, folder: Entry, destination: str, keeps_owners: bool) -> None:
        make_folder(self._root, destination, self._new_folder)
        for path, entry in list(folder.walk()):
            self._put(f"{destination}/{path}", entry, keeps_owners)

    def _put(self, path: str, entry: Entry, keeps_owners: bool) -> None:
        old = self._root.find(path)
        if entry.is_folder and old and not old.is_folder:
            make_folder(self._root, path, self._new_folder)  # A link to a folder stays, as /bin often is.
        elif old and old.is_folder and not entry.is_folder:
            raise BuildError(f"{posixpath.normpath(path)[:200]} is a folder, so a file cannot replace it.")
        else:
            if entry not in self._copies or entry.is_folder:
                owner = entry if keeps_owners and not self._owner else self._new_folder
                mode = entry.mode if self._step.mode is None or entry.link_to else self._step.mode
                self._copies[entry] = replace(entry, uid=owner.uid, gid=owner.gid, mode=mode, children={})
            self._root.add(path, self._copies[entry])

    async def _unpack(self, name: str, entry: Entry) -> Entry | None:
        """The top folder of a tar archive. Docker too goes by a file's contents, not by its name."""
        if _ZSTD_TAR.fullmatch(name):
            raise BuildError(f"ADD cannot unpack {name}. COPY it, and unpack it in a RUN step.")
        with (path := self._workspace.new_path()).open("wb") as file:
            await asyncio.to_thread(file.writelines, entry.chunks())
        if not await asyncio.to_thread(_is_archive, path):
            return None
        try:
            plain = await asyncio.to_thread(contexts.decompress, path)
        except contexts.UNREADABLE as error:
            raise BuildError(f"{name} is a damaged archive: {error}") from None
        await self._workspace.add_layer(root := Root(), plain, has_whiteouts=False)
        return root.folder("/")


def _is_archive(path: Path) -> bool:
    try:
        with tarfile.open(path, tarinfo=Member) as archive:
            return archive.next() is not None
    except contexts.UNREADABLE:
        return False


def make_folder(root: Root, path: str, like: Entry) -> None:
    """With those above it. A file in the way is an error."""
    above = posixpath.normpath(path)
    while not (found := root.find(root.resolve(above))):
        above = posixpath.dirname(above)
    if not found.is_folder:
        raise BuildError(f"{above[:200]} is a file, so it cannot be a folder.")
    root.folder(path, make=like)
