"""The few system calls that Python's `os` lacks. The node's enclosure uses them too."""

import ctypes
import os
from pathlib import Path

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOATIME = 0x1, 0x2, 0x4, 0x400
MS_BIND, MS_MOVE, MS_REC = 0x1000, 0x2000, 0x4000
_MNT_DETACH = 2
_SYS_FINIT_MODULE = 313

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


def load_module(path: Path) -> None:
    with path.open("rb") as module:
        _check(_libc.syscall(_SYS_FINIT_MODULE, module.fileno(), b"", 0), f"cannot load {path.name}")


def prctl(option: int, argument: int) -> None:
    unused = [ctypes.c_ulong(0)] * 3
    _check(_libc.prctl(option, ctypes.c_ulong(argument), *unused), "prctl")
