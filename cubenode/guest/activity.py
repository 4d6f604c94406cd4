"""What the node needs in order to tell whether the sandbox is idle."""

import contextlib

from cubenode.guest.processes import ProcessTable
from cubespec.streams import Event, Stream

ESTABLISHED = "01"


def _lines(path: str) -> list[str]:
    """Root in the sandbox may have rearranged /proc."""
    with contextlib.suppress(OSError), open(path) as file:
        return file.readlines(1 << 20)
    return []


def _is_of_volume(port: int) -> bool:
    return any(" nfs4 " in it and f",port={port}," in it for it in _lines("/proc/mounts"))


def _has_connection() -> bool:
    """With anything outside the sandbox, apart from the server of its volumes."""
    for path in ("/proc/net/tcp", "/proc/net/tcp6"):
        for _, local, remote, state, *_ in map(str.split, _lines(path)):
            address, _, port = remote.partition(":")
            is_own = address.endswith("7F") or local.startswith(address)  # The first byte is written last.
            if state == ESTABLISHED and not is_own and not _is_of_volume(int(port, 16)):
                return True
    return False


def _packets() -> int:
    """That have come in."""
    return sum(int(it.partition(":")[2].split()[1]) for it in _lines("/proc/net/dev") if " eth0:" in it)


async def report(table: ProcessTable, request: Event, stream: Stream) -> None:
    await stream.send_event(
        "done",
        is_busy=any(it.keeps_awake for it in table.running.values()) or _has_connection(),
        cpu_microseconds=int(table.workload.read("cpu.stat").split()[1]),
        packets=_packets(),
    )
