"""The writable disks of VMs. The host makes them, and never reads what a guest wrote."""

from pathlib import Path

from cubenode import programs
from cubenode.guest.identity import DISK_BLOCK

# meta_bg lets the guest grow the file system to any size while it is mounted.
EXT4_OPTIONS = ("-t", "ext4", "-b", str(DISK_BLOCK), "-i", "8192", "-I", "256", "-m", "0")
EXT4_FEATURES = ("-O", "meta_bg,^resize_inode,^orphan_file", "-E", "lazy_journal_init=1,lazy_itable_init=1")


def create_empty(path: Path, size: int) -> None:
    raw = path.with_suffix(".raw")
    with raw.open("wb") as file:
        file.truncate(size)
    programs.run("mke2fs", "-q", *EXT4_OPTIONS, *EXT4_FEATURES, raw)
    programs.run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", raw, path)
    raw.unlink()


def create_overlay(path: Path, base: Path, size: int) -> None:
    programs.run("qemu-img", "create", "-q", "-f", "qcow2", "-u", "-F", "qcow2", "-b", base, path, str(size))
