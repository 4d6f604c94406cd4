"""Makes a clone its own machine: time, randomness, names, address and exact limits."""

import contextlib
import fcntl
import os
import socket
import struct
import time
from pathlib import Path

from cubenode.guest.boot import WORKLOAD_CGROUP
from cubespec.streams import Event

RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207
SIOCADDRT, SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK, SIOCSIFHWADDR = 0x890B, 0x8914, 0x8916, 0x891C, 0x8924
EXT4_IOC_RESIZE_FS = 0x40086610
IFF_UP, RTF_UP_GATEWAY, ARPHRD_ETHER = 0x1, 0x3, 1

DISK_BLOCK = 4096
CPU_PERIOD_US = 100_000
AGENT_RESERVE = 16 << 20
MEMORY_FOR_A_TASK = 512 << 10
FEWEST_TASKS = 256


def set_clock(nanoseconds: int) -> None:
    time.clock_settime_ns(time.CLOCK_REALTIME, nanoseconds)


def reseed(entropy: bytes) -> None:
    with open("/dev/urandom", "wb", buffering=0) as device:
        fcntl.ioctl(device, RNDADDENTROPY, struct.pack("ii", 8 * len(entropy), len(entropy)) + entropy)
        # Added entropy alone reaches readers only at the next periodic reseed.
        fcntl.ioctl(device, RNDRESEEDCRNG)


def _replace(path: str, text: str) -> None:
    os.makedirs("/etc", exist_ok=True)
    Path(path).unlink(missing_ok=True)  # An image may have a dangling link here.
    Path(path).write_text(text)


def _overwrite(path: str, text: str) -> None:
    file = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.ftruncate(file, os.write(file, text.encode()))
    finally:
        os.close(file)


def set_names(hostname: str, machine_id: str) -> None:
    socket.sethostname(hostname)
    hosts = f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {hostname}"
    for path, text in (("/etc/hostname", hostname), ("/etc/machine-id", machine_id), ("/etc/hosts", hosts)):
        try:
            _overwrite(path, f"{text}\n")  # Several times quicker than making it anew.
        except OSError:
            _replace(path, f"{text}\n")


def set_resolver(address: str) -> None:
    _replace("/etc/resolv.conf", f"nameserver {address}\n")


def _sockaddr(address: str) -> bytes:
    return struct.pack("HH4s8x", socket.AF_INET, 0, socket.inet_aton(address))


def _configure(interface: str, request: int, value: bytes) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, request, struct.pack("16s24s", interface.encode(), value))


def bring_up(interface: str) -> None:
    _configure(interface, SIOCSIFFLAGS, struct.pack("H", IFF_UP))


def set_address(network: Event) -> None:
    mac = bytes.fromhex(network["mac"].replace(":", ""))
    _configure("eth0", SIOCSIFHWADDR, struct.pack("H6s", ARPHRD_ETHER, mac))
    _configure("eth0", SIOCSIFADDR, _sockaddr(network["address"]))
    _configure("eth0", SIOCSIFNETMASK, _sockaddr(network["netmask"]))
    bring_up("eth0")
    anywhere, gateway = _sockaddr("0.0.0.0"), _sockaddr(network["gateway"])
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control, contextlib.suppress(FileExistsError):
        route = struct.pack("L16s16s16sH62x", 0, anywhere, gateway, anywhere, RTF_UP_GATEWAY)
        fcntl.ioctl(control, SIOCADDRT, route)


def available_memory() -> int:
    """What the workload can have, with room left for the agent. Measured once, before the snapshot."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(fields["MemAvailable"].split()[0]) * 1024 - AGENT_RESERVE


def set_limits(millicores: int, memory: int) -> None:
    is_bounded = millicores < 1000 * (os.cpu_count() or 1)
    quota = max(1000, millicores * CPU_PERIOD_US // 1000) if is_bounded else "max"
    (WORKLOAD_CGROUP / "memory.max").write_text(str(memory))
    (WORKLOAD_CGROUP / "pids.max").write_text(str(max(FEWEST_TASKS, memory // MEMORY_FOR_A_TASK)))
    (WORKLOAD_CGROUP / "cpu.max").write_text(f"{quota} {CPU_PERIOD_US}")


def freeze_workload(frozen: bool) -> None:
    with contextlib.suppress(OSError):
        (WORKLOAD_CGROUP / "cgroup.freeze").write_text(str(int(frozen)))


def grow_disk(file_system: int, size: int) -> None:
    """Grow the file system to the disk's new size, which the driver may be a moment late to learn."""
    device = os.fstat(file_system).st_dev
    sectors = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/size")
    deadline = time.monotonic() + 10
    while int(sectors.read_text()) * 512 < size and time.monotonic() < deadline:
        time.sleep(0.002)
    fcntl.ioctl(file_system, EXT4_IOC_RESIZE_FS, struct.pack("Q", size // DISK_BLOCK))
