"""Volumes' files, which are copied as bytes and never mounted.

No lock is taken, since that would fail the start of a sandbox. A copy that a VM has disturbed is given up.
"""

import fcntl
import hashlib
import os
import struct
from collections.abc import Sequence
from pathlib import Path

from cubenode import layout
from cubeweb.backups import sparse
from cubeweb.backups.archive import Reader, Writer
from cubeweb.backups.disk import sync
from cubeweb.backups.journal import Journal
from cubeweb.backups.manifest import Volume, Volumes
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home

FLOCK = struct.Struct("hhqqi4x")


def path_of(home: Home, volume: Volume) -> Path:
    return home.node(volume.node) / layout.VOLUMES.name / f"{volume.id}.ext4"


def on_node(home: Home, node: str) -> list[Volume]:
    files = sorted((home.node(node) / layout.VOLUMES.name).glob("*.ext4"))
    return [Volume(node=node, id=file.stem, name=file.stem) for file in files]


def _is_open_in_a_vm(path: Path) -> bool:
    """QEMU locks some bytes of every disk that it has open."""
    whole_file = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    try:
        with path.open("rb") as file:
            return bool(FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, whole_file))[0] != fcntl.F_UNLCK)
    except FileNotFoundError:
        return False


def _in_use(volumes: Sequence[Volume]) -> CommandError:
    return CommandError(
        f"A volume cannot be copied while a running sandbox uses it: {', '.join(map(str, volumes))}.\n"
        "Pause or delete the sandboxes that mount it, or leave it out with --skip-busy-volumes."
    )


def _copy(archive: Writer, path: Path, volume: Volume) -> bool:
    """Whether the copy is consistent."""
    with path.open("rb") as file:
        before = os.fstat(file.fileno())
        if _is_open_in_a_vm(path):
            return False
        volume.size, volume.segments = before.st_size, []
        for number, data in sparse.segments(file.fileno()):
            volume.segments.append(number)
            if not archive.inherit(name := f"{volume.member}/{number}", hashlib.sha256(data).hexdigest()):
                archive.add(name, [data])
        return not _is_open_in_a_vm(path) and os.fstat(file.fileno()).st_mtime_ns == before.st_mtime_ns


def save(archive: Writer, home: Home, wanted: Sequence[Volume], outcome: Volumes, *, skip_busy: bool) -> None:
    if not skip_busy and (busy := [it for it in wanted if _is_open_in_a_vm(path_of(home, it))]):
        raise _in_use(busy)
    for volume in wanted:
        try:
            is_consistent = _copy(archive, path_of(home, volume), volume)
        except FileNotFoundError:
            outcome.gone.append(volume)
            continue
        if not is_consistent and not skip_busy:
            raise _in_use([volume])
        (outcome.saved if is_consistent else outcome.busy).append(volume)


def restore(archive: Reader, home: Home, journal: Journal) -> None:
    for volume in archive.manifest.volumes.saved:
        path = path_of(home, volume)
        for folder in (path.parent.parent, path.parent):
            layout.make_folder(folder)
        journal.claim(draft := path.with_suffix(".draft"), path)
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.truncate(volume.size)
            for name in volume.members:
                with archive.open(name) as member:
                    sparse.unpack(member, file, volume.size)
        sync(draft)
        draft.rename(path)
        sync(*path.parents[:3])
