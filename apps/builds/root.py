"""A root file system as a tree in memory.

Layers are never unpacked: their entries go into this tree, and from there into one archive. So whatever names
and links a layer holds, it cannot reach a file of this machine.
"""

import io
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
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
    """The names of a hard link share one. It is replaced, not changed, so that a diff sees it."""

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
    stored: tuple[str, str] | None = None  # A layer that has its contents, and its name there.

    @property
    def is_folder(self) -> bool:
        return self.type == tarfile.DIRTYPE

    def walk(self) -> Iterator[tuple[str, "Entry"]]:
        """All that it holds, each folder before its own."""
        waiting = [("", self)]
        while waiting:
            above, folder = waiting.pop()
            for name, entry in folder.children.items():
                yield above + name, entry
                if entry.children:
                    waiting.append((f"{above}{name}/", entry))

    def chunks(self) -> Iterator[bytes]:
        file, left = self.open() if self.open and self.size else None, self.size
        while file and (chunk := file.read(min(left, 1 << 20))):
            left -= len(chunk)
            yield chunk


Listing = dict[str, Entry]
Changes = list[tuple[str, Entry | None]]  # None for what is removed.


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

    def folder(self, path: str, *, make: Entry | None = None) -> Entry | None:
        """Links and `..` lead as they would in a chroot. Missing folders are made as copies of `make`."""
        waiting, trail, links = _steps(path), [self._top], 0
        while waiting:
            if (step := waiting.pop(0)) == "..":
                del trail[max(1, len(trail) - 1) :]
            elif (found := trail[-1].children.get(step)) and found.type == tarfile.SYMTYPE:
                if (links := links + 1) > MAX_LINKS:
                    raise BuildError(f"The image has a loop of links at {path[:100]!r}")
                del trail[1 if found.link_to.startswith("/") else len(trail) :]
                waiting[:0] = _steps(found.link_to)
            elif found and found.is_folder:
                trail.append(found)
            elif make:
                self._count()
                trail.append(replace(make, children={}))
                trail[-2].children[step] = trail[-1]
            else:
                return None
        return trail[-1]

    def _locate(self, path: str, *, make: bool = False) -> tuple[dict[str, Entry], str]:
        """The folder that holds a path, and its name there."""
        *above, name = _steps(path) or [""]
        folder = self.folder("/".join(above), make=Entry() if make else None)
        return (folder.children, "" if name == ".." else name) if folder else ({}, "")

    def find(self, path: str) -> Entry | None:
        """A link at the end of the path is not followed."""
        folder, name = self._locate(path)
        return folder.get(name) if name else self.folder(path)

    def resolve(self, path: str) -> str:
        """Where the link at the end of a path leads, whether or not something is there."""
        for _ in range(MAX_LINKS):
            if not (found := self.find(path)) or found.type != tarfile.SYMTYPE:
                return path
            path = posixpath.join(posixpath.dirname(path.rstrip("/")), found.link_to)
        raise BuildError(f"The image has a loop of links at {path[:100]!r}")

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

    def add_layer(self, layer: tarfile.TarFile, *, has_whiteouts: bool = True) -> None:
        """Keep it open until the root is written. Its whiteouts hide only what earlier layers hold."""
        members = []
        for member in layer:
            self._count_header(member)
            if member.isdir():  # At once, or the whiteouts in it would follow the link that it replaces.
                self._remove_link(member.name)
            above, _, name = member.name.rpartition("/")
            if has_whiteouts and name == OPAQUE:
                self._locate(member.name)[0].clear()
            elif has_whiteouts and name.startswith(WHITEOUT):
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

    def listing(self) -> Listing:
        return dict(self._top.walk())

    def changes(self, before: Listing) -> Changes:
        """What a layer must hold to turn an earlier listing into this root."""
        now = self.listing()
        changed: dict[str, Entry | None] = {
            path: it for path, it in now.items() if before.get(path) is not it
        }
        for path in before.keys() - now.keys():
            above = posixpath.dirname(path)
            if not above or (above in now and now[above].is_folder):
                changed[path] = None
        for path in list(changed):  # The topmost layer that has a folder sets its owner and mode.
            while (path := posixpath.dirname(path)) and path not in changed:
                changed[path] = now[path]
        return sorted(changed.items(), key=lambda it: it[0])

    def write(self, output: IO[bytes]) -> None:
        write_tar(self._top.walk(), output)


def _steps(path: str) -> list[str]:
    steps = [it for it in path.split("/") if it not in ("", ".")]
    if len(path) > MAX_PATH or any(len(it.encode(errors="surrogateescape")) > MAX_NAME for it in steps):
        raise BuildError(f"The image has a name that is too long: {path[:100]!r}")
    return steps


def write_tar(changes: Iterable[tuple[str, Entry | None]], output: IO[bytes]) -> None:
    """A removal is written as overlayfs marks it: a character device with the number 0."""
    first_names: dict[Entry, str] = {}
    with tarfile.open(fileobj=output, mode="w|", format=tarfile.PAX_FORMAT, bufsize=1 << 16) as archive:
        archive.copybufsize = 1 << 20  # type: ignore[attr-defined]
        for path, given in changes:
            member, entry = tarfile.TarInfo(path), given or Entry(tarfile.CHRTYPE, 0)
            member.mode, member.mtime = entry.mode, entry.modified
            member.uid, member.gid = entry.uid, entry.gid
            if (first := first_names.setdefault(entry, path)) != path:
                member.type, member.linkname = tarfile.LNKTYPE, first
            else:
                member.type, member.linkname, member.size = entry.type, entry.link_to, entry.size
                member.pax_headers = entry.attributes
            archive.addfile(member, entry.open() if entry.open and member.size else None)


def file_entry(content: bytes, mode: int = 0o644, modified: int = 0) -> Entry:
    return Entry(
        tarfile.REGTYPE, mode, modified=modified, size=len(content), open=lambda: io.BytesIO(content)
    )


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
