"""The few system calls that Python's `os` lacks. The node's enclosure uses them too."""

import ctypes
import fcntl
import os
import struct
from pathlib import Path

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOATIME = 0x1, 0x2, 0x4, 0x400
MS_REMOUNT, MS_BIND, MS_MOVE, MS_REC, MS_SHARED = 0x20, 0x1000, 0x2000, 0x4000, 0x100000
CAP_NET_ADMIN = 12
_MNT_DETACH = 2
_CLONE_NEWCGROUP = 0x2000000
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 2, 4
_SYS_FINIT_MODULE = 313
_FITRIM = 0xC0185879

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{what}: {os.strerror(code)}")


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    result = _libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), options.encode())
    _check(result, f"cannot mount {source} on {target}")


def detach(target: str) -> None:
    _check(_libc.umount2(target.encode(), _MNT_DETACH), f"cannot unmount {target}")


def unshare_cgroups() -> None:
    _check(_libc.unshare(_CLONE_NEWCGROUP), "cannot make a cgroup namespace")


def sync_file_system(descriptor: int) -> None:
    _check(_libc.syncfs(descriptor), "cannot sync")


def trim_file_system(descriptor: int) -> None:
    sync_file_system(descriptor)  # Blocks are free only once their release is committed.
    fcntl.ioctl(descriptor, _FITRIM, struct.pack("QQQ", 0, 2**64 - 1, 0))


def inotify_init() -> int:
    descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    _check(descriptor, "cannot watch")
    return descriptor


def inotify_add_watch(descriptor: int, path: str, mask: int) -> int:
    watch: int = _libc.inotify_add_watch(descriptor, os.fsencode(path), mask)
    _check(watch, "cannot watch")
    return watch


def load_module(path: Path) -> None:
    with path.open("rb") as module:
        _check(_libc.syscall(_SYS_FINIT_MODULE, module.fileno(), b"", 0), f"cannot load {path.name}")


def clear_ambient_capabilities() -> None:
    """For this thread, and for the threads and programs that it starts."""
    _ambient(_PR_CAP_AMBIENT_CLEAR_ALL, 0)


def raise_ambient_capability(capability: int) -> None:
    _ambient(_PR_CAP_AMBIENT_RAISE, capability)


def _ambient(operation: int, capability: int) -> None:
    _check(_libc.prctl(_PR_CAP_AMBIENT, *map(ctypes.c_ulong, (operation, capability, 0, 0))), "prctl")
