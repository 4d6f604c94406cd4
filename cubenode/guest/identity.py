"""Makes a clone its own machine: time, randomness, names and address."""

import contextlib
import fcntl
import os
import re
import socket
import struct
import time
from pathlib import Path

from cubespec.streams import Event

RNDADDENTROPY, RNDRESEEDCRNG = 0x40085203, 0x5207
SIOCADDRT, SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK, SIOCSIFHWADDR = 0x890B, 0x8914, 0x8916, 0x891C, 0x8924
EXT4_IOC_RESIZE_FS = 0x40086610
IFF_UP, RTF_UP_GATEWAY, ARPHRD_ETHER = 0x1, 0x3, 1

DISK_BLOCK = 4096
AGENT_RESERVE = 16 << 20
HOSTS = "/etc/hosts"
LOCALHOST = b"127.0.0.1 localhost\n::1 localhost\n"
LARGEST_HOSTS = 16 << 20
_BETWEEN_NAMES = re.compile(rb"([\s#])")


def set_clock(nanoseconds: int) -> None:
    time.clock_settime_ns(time.CLOCK_REALTIME, nanoseconds)


def reseed(entropy: bytes) -> None:
    with open("/dev/urandom", "wb", buffering=0) as device:
        fcntl.ioctl(device, RNDADDENTROPY, struct.pack("ii", 8 * len(entropy), len(entropy)) + entropy)
        # Added entropy alone reaches readers only at the next periodic reseed.
        fcntl.ioctl(device, RNDRESEEDCRNG)


def _read(path: str) -> bytes | None:
    """None stands for what is too large to rewrite. A pipe, which would block the agent, counts as empty."""
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return b""
    try:
        size = os.lseek(file, 0, os.SEEK_END)
        return os.pread(file, size, 0) if size <= LARGEST_HOSTS else None
    except OSError:
        return b""
    finally:
        os.close(file)


def read_hosts() -> bytes | None:
    return _read(HOSTS)


def _replace(path: str, content: bytes) -> None:
    os.makedirs("/etc", exist_ok=True)
    Path(path).unlink(missing_ok=True)  # An image may have a dangling link here.
    Path(path).write_bytes(content)


def _write(path: str, content: bytes) -> None:
    try:  # This is several times quicker than making it anew.
        file = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.ftruncate(file, os.write(file, content))
        finally:
            os.close(file)
    except OSError:
        _replace(path, content)


def renamed_in_hosts(hosts: bytes, old: str, new: str) -> bytes:
    """Only the sandbox's own name changes. With no new one, it is removed."""
    usual = f"\n127.0.1.1 {old}\n".encode()
    if new and usual in hosts:  # Every create comes this way, and each step costs a clone memory.
        return hosts.replace(usual, f"\n127.0.1.1 {new}\n".encode())
    lines, own, is_missing = [], old.encode(), bool(new)
    for line in hosts.splitlines(keepends=True):
        words = line.partition(b"#")[0].split()
        if words[:1] == [b"127.0.1.1"] and own in words[1:]:
            if not new and len(words) == 2:
                continue
            line = b"".join(new.encode() if it == own else it for it in _BETWEEN_NAMES.split(line))
            is_missing = False
        lines.append(line if line.endswith(b"\n") else line + b"\n")
    return b"".join(lines) + (f"127.0.1.1 {new}\n".encode() if is_missing else b"")


def prepare_names(hostname: str) -> None:
    """At a boot. The image, or the disk that it boots from, may have names of its own."""
    if (hosts := _read(HOSTS)) is not None and b"localhost" not in hosts.split():
        _write(HOSTS, LOCALHOST + hosts)
    set_names(hostname, "", (_read("/etc/hostname") or b"").decode(errors="replace").strip())


def set_names(hostname: str, machine_id: str, former_name: str) -> None:
    socket.sethostname(hostname)
    _write("/etc/hostname", f"{hostname}\n".encode())
    _write("/etc/machine-id", f"{machine_id}\n".encode())
    rename_host(former_name, hostname)


def rename_host(old: str, new: str) -> None:
    if (hosts := _read(HOSTS)) is not None:
        _write(HOSTS, renamed_in_hosts(hosts, old, new))


def set_resolver(address: str) -> None:
    _replace("/etc/resolv.conf", f"nameserver {address}\n".encode())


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


def grow_disk(file_system: int, size: int) -> None:
    """Grow the file system to the disk's new size, which the driver may be a moment late to learn."""
    device = os.fstat(file_system).st_dev
    sectors = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/size")
    deadline = time.monotonic() + 10
    while int(sectors.read_text()) * 512 < size and time.monotonic() < deadline:
        time.sleep(0.002)
    fcntl.ioctl(file_system, EXT4_IOC_RESIZE_FS, struct.pack("Q", size // DISK_BLOCK))
