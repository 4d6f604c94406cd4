"""The writable disks of VMs. The host makes them, and never reads what a guest wrote."""

import functools
import os
import tempfile
from pathlib import Path

from cubenode import layout
from cubenode.guest.identity import DISK_BLOCK
from cubenode.host import programs

# meta_bg lets the guest grow the file system to any size while it is mounted.
EXT4_OPTIONS = ("-t", "ext4", "-b", str(DISK_BLOCK), "-i", "8192", "-I", "256", "-m", "0")
EXT4_FEATURES = ("-O", "meta_bg,^resize_inode,^orphan_file", "-E", "lazy_journal_init=1,lazy_itable_init=1")


def _format(raw: Path, size: int) -> None:
    with raw.open("wb") as file:
        file.truncate(size)
    programs.run("mke2fs", "-q", *EXT4_OPTIONS, *EXT4_FEATURES, raw)


def create_volume(path: Path, size: int) -> None:
    """It is there whole or not at all, also after a power cut."""
    _format(draft := path.with_suffix(".draft"), size // DISK_BLOCK * DISK_BLOCK)
    draft.rename(path)  # mke2fs has synced it.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def create_empty(path: Path, size: int) -> None:
    _format(raw := path.with_suffix(".raw"), size)
    programs.run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, path)
    raw.unlink()


def create_overlay(path: Path, base: Path, size: int) -> None:
    programs.run("qemu-img", "create", "-q", "-f", "qcow2", "-u", "-F", "qcow2", "-b", base, path, str(size))


@functools.lru_cache(maxsize=16)
def blank_overlay(size: int) -> bytes:
    """Writing it is quicker than running qemu-img. A domain names the disks below it."""
    with tempfile.NamedTemporaryFile(dir=layout.SCRATCH) as file:
        create_overlay(Path(file.name), Path("/dev/null"), size)
        return file.read()
