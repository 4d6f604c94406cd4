"""A root file system as a tree in memory.

Layers are never unpacked: their entries go into this tree, and from there into one archive. So whatever names
and links a layer holds, it cannot reach a file of this machine.
"""

import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO

from apps.builds.errors import BuildError

MAX_ENTRIES = 1_000_000
MAX_BYTES = 64 << 30
MAX_HEADER = 96 << 10
MAX_HEADER_BYTES = 512 << 20
MAX_LINKS = 40
MAX_PATH = 4096
MAX_NAME = 255
HEADER_TYPES = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)
WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
ATTRIBUTE = "SCHILY.xattr."
KEPT_ATTRIBUTES = (f"{ATTRIBUTE}user.", f"{ATTRIBUTE}security.capability")


class Member(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in HEADER_TYPES and self.size > MAX_HEADER:
            raise BuildError(f"A file's name and attributes may take at most {MAX_HEADER >> 10} KiB.")
        return super()._proc_member(archive)  # type: ignore[misc,no-any-return]


@dataclass(eq=False, slots=True)
class Entry:
    """The names of a hard link share one."""

    type: bytes = tarfile.DIRTYPE
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    modified: int = 0
    size: int = 0
    link_to: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    open: Callable[[], IO[bytes] | None] | None = None
    children: dict[str, "Entry"] = field(default_factory=dict)


class Root:
    def __init__(self) -> None:
        self._top = Entry()
        self._entries = self._bytes = self._header_bytes = 0

    def _count(self, size: int = 0) -> None:
        self._entries, self._bytes = self._entries + 1, self._bytes + size
        if self._entries > MAX_ENTRIES or self._bytes > MAX_BYTES:
            raise BuildError(f"An image may hold at most {MAX_ENTRIES:,} files and {MAX_BYTES >> 30} GiB.")

    def _count_header(self, member: tarfile.TarInfo) -> None:
        texts = (member.name, member.linkname, *member.pax_headers, *member.pax_headers.values())
        self._header_bytes += sum(map(len, texts))
        if self._header_bytes > MAX_HEADER_BYTES:
            raise BuildError(
                f"An image's names and attributes may take at most {MAX_HEADER_BYTES >> 20} MiB."
            )

    def _locate(self, path: str, *, make: bool = False) -> tuple[dict[str, Entry], str]:
        """The folder that holds a path, and its name there. Links and `..` lead as they would in a chroot."""
        *waiting, name = [it for it in path.split("/") if it not in ("", ".")] or [""]
        if len(path) > MAX_PATH or len(name.encode(errors="surrogateescape")) > MAX_NAME:
            raise BuildError(f"The image has a name that is too long: {path[:100]!r}")
        trail, links = [self._top], 0
        while waiting:
            if (step := waiting.pop(0)) == "..":
                del trail[max(1, len(trail) - 1) :]
            elif (found := trail[-1].children.get(step)) and found.type == tarfile.SYMTYPE:
                if (links := links + 1) > MAX_LINKS:
                    raise BuildError(f"The image has a loop of links at {path[:100]!r}")
                del trail[1 if found.link_to.startswith("/") else len(trail) :]
                waiting[:0] = [it for it in found.link_to.split("/") if it not in ("", ".")]
            elif found and found.type == tarfile.DIRTYPE:
                trail.append(found)
            elif make:
                self._count()
                trail.append(Entry())
                trail[-2].children[step] = trail[-1]
            else:
                return {}, ""
        return trail[-1].children, "" if name == ".." else name

    def add(self, path: str, entry: Entry, *, replaces: bool = False) -> None:
        """A folder keeps what one of its name held, unless it `replaces` that."""
        self._count(entry.size)
        folder, name = self._locate(path, make=True)
        if (old := folder.get(name)) and entry.type == old.type == tarfile.DIRTYPE and not replaces:
            entry.children = old.children
        if name:
            folder[name] = entry

    def make_folder(self, path: str) -> None:
        """Unless something is there already."""
        folder, name = self._locate(path)
        if name not in folder:
            self.add(path, Entry())

    def link(self, path: str, target: str) -> None:
        folder, name = self._locate(target)
        if name not in folder or folder[name].type == tarfile.DIRTYPE:
            raise BuildError(
                f"{path[:100]!r} is a hard link to {target[:100]!r}, which is no file of the image."
            )
        self._bytes -= folder[name].size
        self.add(path, folder[name])

    def remove(self, path: str) -> None:
        folder, name = self._locate(path)
        folder.pop(name, None)

    def _remove_link(self, path: str) -> None:
        folder, name = self._locate(path)
        if name in folder and folder[name].type == tarfile.SYMTYPE:
            del folder[name]

    def add_layer(self, layer: tarfile.TarFile) -> None:
        """Keep it open until the root is written. Its whiteouts hide only what earlier layers hold."""
        members = []
        for member in layer:
            self._count_header(member)
            if member.isdir():  # At once, or the whiteouts in it would follow the link that it replaces.
                self._remove_link(member.name)
            above, _, name = member.name.rpartition("/")
            if name == OPAQUE:
                self._locate(member.name)[0].clear()
            elif name.startswith(WHITEOUT):
                self.remove(f"{above}/{name.removeprefix(WHITEOUT)}")
            else:
                members.append(member)
            if len(layer.members) > MAX_ENTRIES:  # type: ignore[attr-defined]
                raise BuildError(f"A layer may hold at most {MAX_ENTRIES:,} files.")
        for member in members:
            if member.islnk():
                self.link(member.name, member.linkname)
            elif member.isreg() or member.isdir() or member.issym() or member.isfifo():
                self.add(member.name, _entry(layer, member))
            else:  # The guest makes its own devices.
                self.remove(member.name)

    def _walk(self) -> Iterator[tuple[str, Entry]]:
        waiting = [("", self._top)]
        while waiting:
            above, folder = waiting.pop()
            for name, entry in folder.children.items():
                yield above + name, entry
                if entry.children:
                    waiting.append((f"{above}{name}/", entry))

    def write(self, output: IO[bytes]) -> None:
        first_names: dict[Entry, str] = {}
        with tarfile.open(fileobj=output, mode="w|", format=tarfile.PAX_FORMAT, bufsize=1 << 16) as archive:
            archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
            for path, entry in self._walk():
                member = tarfile.TarInfo(path)
                member.mode, member.uid, member.gid, member.mtime = (
                    entry.mode,
                    entry.uid,
                    entry.gid,
                    entry.modified,
                )
                if (first := first_names.setdefault(entry, path)) != path:
                    member.type, member.linkname = tarfile.LNKTYPE, first
                else:
                    member.type, member.linkname, member.size = entry.type, entry.link_to, entry.size
                    member.pax_headers = entry.attributes
                archive.addfile(member, entry.open() if entry.open and member.size else None)


def _entry(layer: tarfile.TarFile, member: tarfile.TarInfo) -> Entry:
    return Entry(
        type=tarfile.REGTYPE if member.isreg() else member.type,
        mode=member.mode & 0o7777,
        uid=member.uid % 2**32,
        gid=member.gid % 2**32,
        modified=int(min(max(0, member.mtime), 2**32 - 1)),
        size=member.size if member.isreg() else 0,
        link_to=member.linkname[:MAX_PATH] if member.issym() else "",
        attributes={
            name: value for name, value in member.pax_headers.items() if name.startswith(KEPT_ATTRIBUTES)
        },
        open=lambda: layer.extractfile(member),
    )
