"""What a machine needs to run a cluster, and how to mend each lack."""

import importlib
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cubenode import enclosure
from cubenode.host import programs
from cubenode.images.debian import KEYRING
from cubespec.quantity import format_bytes
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home, cache_folder

LEAST_FREE_BYTES = 2 << 30
OLDEST_LIBVIRT = 9_000_000
KVM_DEVICE = "/dev/kvm"
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


@dataclass(frozen=True)
class Finding:
    subject: str
    fault: str = ""
    remedy: str = ""
    fatal: bool = True


def examine(home: Home, *, needs_kvm: bool = False) -> Iterator[Finding]:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        yield Finding("Linux on x86-64", f"This is {platform.platform()}.", "Use a Linux machine on x86-64.")
        return
    missing = [name for name in programs.PACKAGES if not shutil.which(name, path=programs.search_path())]
    for name, package in programs.PACKAGES.items():
        yield Finding(name, f"{name} is not installed." if name in missing else "", _install(package))
    yield _libvirt()
    yield Finding(
        "Debian's keys",
        "" if os.path.exists(KEYRING) else f"{KEYRING} is missing.",
        _install("debian-archive-keyring"),
    )
    if "unshare" not in missing:
        yield _namespaces()
    if os.geteuid() != 0:
        yield _subordinate_ids()
    yield _device("/dev/net/tun", "", "sudo modprobe tun")
    consequence = "" if needs_kvm else " Guests will be emulated, which is slow."
    yield _device(KVM_DEVICE, consequence, "Turn on virtualization in the firmware")
    yield _folder("the state folder", home.path, "CUBEWEB_HOME")
    yield _folder("the image cache", cache_folder(), "XDG_CACHE_HOME")


def require(home: Home, *, needs_kvm: bool = False) -> list[str]:
    """Raises for what is fatal, and returns the other faults."""
    findings = [finding for finding in examine(home, needs_kvm=needs_kvm) if finding.fault]
    if fatal := [f"{it.fault} To mend it: {it.remedy}" for it in findings if it.fatal]:
        raise CommandError("\n".join(fatal))
    return [it.fault for it in findings]


def _install(package: str) -> str:
    return f"sudo apt-get install {package}"


def _libvirt() -> Finding:
    remedy = _install("libvirt-daemon-driver-qemu")
    try:
        version = importlib.import_module("libvirt").getVersion()
    except ImportError as error:
        return Finding("libvirt", f"libvirt cannot be loaded: {error}.", remedy)
    if version < OLDEST_LIBVIRT:
        return Finding(
            "libvirt", "libvirt is older than 9.0.", "Upgrade to Debian 12, Ubuntu 24.04 or later."
        )
    return Finding("libvirt", "" if _has_qemu_driver() else "libvirt's QEMU driver is not installed.", remedy)


def _has_qemu_driver() -> bool:
    folders = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")
    return any(
        Path(folder, "libvirt/connection-driver/libvirt_driver_qemu.so").exists() for folder in folders
    )


def _namespaces() -> Finding:
    result = subprocess.run([*enclosure.unshare(), "/bin/true"], capture_output=True, text=True)
    remedy = (
        "Allow user namespaces (sudo sysctl user.max_user_namespaces=15000). A container needs --privileged."
    )
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        remedy = f"Run it with sudo, or allow them: sudo sysctl kernel.{APPARMOR_SWITCH.name}=0"
    fault = (
        f"Nodes cannot have namespaces of their own: {result.stderr.strip()}." if result.returncode else ""
    )
    return Finding("namespaces", fault, remedy)


def _subordinate_ids() -> Finding:
    """mmdebstrap needs them to build images."""
    if not shutil.which("newuidmap"):
        return Finding("subordinate ids", "newuidmap is not installed.", _install("uidmap"))
    user = subprocess.run(["id", "-un"], capture_output=True, text=True).stdout.strip()
    mine = re.compile(rf"^({re.escape(user)}|{os.geteuid()}):", re.MULTILINE)
    has_ids = all(
        path.exists() and mine.search(path.read_text()) for path in map(Path, ("/etc/subuid", "/etc/subgid"))
    )
    remedy = f"sudo usermod --add-subuids 600000-665535 --add-subgids 600000-665535 {user}"
    return Finding("subordinate ids", "" if has_ids else f"{user} has no subordinate ids.", remedy)


def _device(path: str, consequence: str, if_absent: str) -> Finding:
    fatal = not consequence
    if not os.path.exists(path):
        return Finding(path, f"There is no {path}.{consequence}", if_absent, fatal)
    fault = "" if os.access(path, os.R_OK | os.W_OK) else f"This user may not open {path}.{consequence}"
    # Not for the user: udev drops such entries from /dev/kvm whenever a VM starts.
    return Finding(path, fault, f"sudo setfacl -m g:{os.getegid()}:rw {path}", fatal)


def _folder(subject: str, path: Path, variable: str) -> Finding:
    remedy = f"Name another with {variable}."
    try:
        existing = next(folder for folder in (path, *path.parents) if folder.exists())
    except OSError as error:
        return Finding(subject, f"{path} cannot be used: {error.strerror}.", remedy)
    if not existing.is_dir():
        return Finding(subject, f"{existing} is not a folder.", remedy)
    if not os.access(existing, os.W_OK | os.X_OK):
        return Finding(subject, f"This user may not write to {existing}.", remedy)
    if (free := shutil.disk_usage(existing).free) < LEAST_FREE_BYTES:
        fault = f"{existing} has only {format_bytes(free >> 20 << 20)} free."
        return Finding(subject, fault, f"Free {format_bytes(LEAST_FREE_BYTES)}. {remedy}", fatal=False)
    return Finding(subject)
