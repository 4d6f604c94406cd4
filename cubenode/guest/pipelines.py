"""Tells whether output of a command that has exited is still on its way, as through `> >(tee log)`.

A server that the command left in the background holds the same pipe, and must not be waited for.
"""

import contextlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

FINISHING_SECONDS = 5.0  # For a helper whose input has ended.
BUSY_SECONDS = 2.0  # For one that may only be passing on what it has.
MOST_PROCESSES = 64
MOST_DESCRIPTORS = 16
_HAS_NOT_EXECUTED = 0x40  # PF_FORKNOEXEC

Pipe = tuple[int, int]


def identify(status: os.stat_result) -> Pipe:
    return status.st_dev, status.st_ino


@dataclass
class _Survivor:
    is_busy: bool
    is_new: bool  # Forked, and perhaps yet to connect its pipes.
    reads: set[Pipe]
    writes: set[Pipe]


def _inspect(pid: int) -> _Survivor:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    survivor = _Survivor(fields[0] in b"RD", bool(int(fields[6]) & _HAS_NOT_EXECUTED), set(), set())
    for name in os.listdir(f"/proc/{pid}/fd")[:MOST_DESCRIPTORS]:
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO((status := os.stat(link := f"/proc/{pid}/fd/{name}")).st_mode):
                is_written = os.lstat(link).st_mode & stat.S_IWUSR
                (survivor.writes if is_written else survivor.reads).add(identify(status))
    return survivor


def patience(pids: list[int], own_input: Pipe) -> float:
    """For how many seconds of silence the processes that a command left are worth waiting for."""
    survivors = []
    for pid in pids[:MOST_PROCESSES]:
        with contextlib.suppress(OSError, IndexError):
            survivors.append(_inspect(pid))
    still_fed = {own_input}.union(*(it.writes for it in survivors))
    if any(it.reads - still_fed for it in survivors):
        return FINISHING_SECONDS
    if any(it.is_busy and (it.is_new or it.reads - it.writes - {own_input}) for it in survivors):
        return BUSY_SECONDS
    return 0
