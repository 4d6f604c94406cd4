"""Tells whether output of a command that has exited is still on its way, as through `> >(tee log)`.

A server that the command left in the background holds the same pipe, and must not be waited for.
"""

import contextlib
import functools
import os
import signal
import stat
from dataclasses import dataclass
from pathlib import Path

FINISHING_SECONDS = 5.0  # Of silence, from a helper whose input has ended.
BUSY_SECONDS = 2.0  # For one that may only be passing on what it has.
WAKING_SECONDS = 0.15  # For any that runs, since it may be in the middle of opening a named pipe.
MOST_PROCESSES = 64
MOST_ARGUMENTS = 16
MOST_DESCRIPTORS = 16
_HAS_NOT_EXECUTED = 0x40  # PF_FORKNOEXEC

Pipe = tuple[int, int]


def identify(status: os.stat_result) -> Pipe:
    return status.st_dev, status.st_ino


@functools.cache
def _device_of_unnamed_pipes() -> int:
    ends = os.pipe()
    try:
        return os.fstat(ends[0]).st_dev
    finally:
        for end in ends:
            os.close(end)


@dataclass
class _Survivor:
    parent: int
    is_busy: bool
    is_new: bool  # Forked, and perhaps yet to connect its pipes.
    is_in_background: bool  # A shell starts a job that ends in `&` with SIGINT ignored.
    reads: set[Pipe]
    writes: set[Pipe]


def _pipes_among_arguments(pid: int) -> set[Pipe]:
    pipes = set()
    for argument in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1 : 1 + MOST_ARGUMENTS]:
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO((status := os.stat(os.path.join(b"/proc/%d/cwd" % pid, argument))).st_mode):
                pipes.add(identify(status))
    return pipes


def _inspect(pid: int) -> _Survivor:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    is_new, is_in_background = int(fields[6]) & _HAS_NOT_EXECUTED, int(fields[30]) & 1 << signal.SIGINT - 1
    survivor = _Survivor(
        int(fields[1]), fields[0] in b"RD", bool(is_new), bool(is_in_background), set(), set()
    )
    for name in os.listdir(f"/proc/{pid}/fd")[:MOST_DESCRIPTORS]:
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO((status := os.stat(link := f"/proc/{pid}/fd/{name}")).st_mode):
                is_written = os.lstat(link).st_mode & stat.S_IWUSR
                (survivor.writes if is_written else survivor.reads).add(identify(status))
    if survivor.is_busy:  # `sort fifo` has no descriptor while it opens the pipe, nor while it sorts.
        survivor.reads |= _pipes_among_arguments(pid) - survivor.writes
    return survivor


def patience(pids: list[int], own_input: Pipe, last_output: float) -> float:
    """Until how many seconds after a command's exit the processes that it left are worth waiting for."""
    found: dict[int, _Survivor] = {}
    for pid in sorted(pids)[:MOST_PROCESSES]:  # Parents come first.
        with contextlib.suppress(OSError, IndexError):
            found[pid] = survivor = _inspect(pid)
            survivor.is_in_background |= survivor.parent in found and found[survivor.parent].is_in_background
    survivors = found.values()
    still_fed = {own_input}.union(*(it.writes for it in survivors))
    # `echo x | server &` also reads a pipe that has ended, but a named one is made for a helper.
    if any(
        not (it.is_in_background and device == _device_of_unnamed_pipes())
        for it in survivors
        for device, _ in it.reads - still_fed
    ):
        return last_output + FINISHING_SECONDS
    if any(it.is_busy and (it.is_new or it.reads - it.writes - {own_input}) for it in survivors):
        return BUSY_SECONDS
    return WAKING_SECONDS if any(it.is_busy for it in survivors) else 0
