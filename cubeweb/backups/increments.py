"""An incremental archive refers to the members of earlier ones, in place of holding them again."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from cubeweb.backups import archive
from cubeweb.backups.archive import Earlier, Reader
from cubeweb.cli.errors import CommandError


def _locate(path: Path, holder: str) -> Path:
    """Where it was when the archive was made, or else beside that."""
    places = [it for it in (path.parent / holder, path.parent / Path(holder).name) if it.is_file()]
    if not (found := next((it for it in places if not it.samefile(path)), None)):
        raise CommandError(f"{path} is incremental, and needs {holder}. Put that archive beside it.")
    return found


def offered_by(base: Path, new: Path) -> Earlier:
    """Each member refers straight to the archive that holds it, so a restore follows no chain."""
    with archive.read(base, new.parent) as reader:
        manifest = reader.manifest
    holders = dict.fromkeys(manifest.members, base)
    for holder, names in manifest.inherited.items():
        holders |= dict.fromkeys(names, _locate(base, holder))
    paths = {it: os.path.relpath(it.resolve(), new.parent.resolve()) for it in set(holders.values())}
    return {(name, digest): paths[holders[name]] for name, digest in manifest.members.items()}


@contextlib.contextmanager
def read_whole(path: Path, scratch: Path) -> Iterator[Reader]:
    with contextlib.ExitStack() as held:
        reader = held.enter_context(archive.read(path, scratch))
        for holder, names in reader.manifest.inherited.items():
            if not reader.take_from(
                held.enter_context(archive.read(found := _locate(path, holder), scratch)), names
            ):
                raise CommandError(f"{found} is not the archive that {path} was based on.")
        yield reader
