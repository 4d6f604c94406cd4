"""libvirt's QEMU driver, embedded in the worker or in a daemon of the node's own. Every method blocks."""

import contextlib
import json
import os
import re
import select
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import libvirt
import libvirt_qemu
import psutil

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.errors import NodeError
from cubenode.layout import NOBODY
from cubenode.network import Slot
from cubenode.vm import apparmor, daemon
from cubenode.vm.domain import METADATA_NAMESPACE

FIRST_VM_UID = 0x7000_0000  # Above the ranges of accounts, subordinate ids and containers.
MIGRATION_SECONDS = 60
TERMINATE_SECONDS = 2
MAX_DEVICE_STATE = 64 << 20
MAX_LOG_BYTES = 1 << 20
LAST_WORDS_SECONDS = 5  # For so long the log of a VM that has ended can still be read.
# With no security driver, libvirt leaves AppArmor to the node. Under root it still gives each VM its user.
QEMU_CONF = """
security_driver = "none"
stdio_handler = "file"
seccomp_sandbox = 1
remember_owner = 0
namespaces = []
cgroup_controllers = []
max_core = 0
"""


def vm_user(slot: Slot) -> int | None:
    """Under root each VM gets a user of its own, or `nobody` in a container that lacks such ids."""
    if os.geteuid() != 0:
        return None
    uid = FIRST_VM_UID + slot.number
    ranges = (map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines())
    return uid if any(first <= uid < first + count for first, _, count in ranges) else NOBODY


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (libvirt.libvirtError, TimeoutError) as error:
        raise NodeError(f"libvirt: {error}") from error


def _run_events() -> None:
    while True:
        libvirt.virEventRunDefaultImpl()


class Hypervisor:
    def __init__(self, config: NodeConfig) -> None:
        owner = f'user = "+{NOBODY}"\ngroup = "+{NOBODY}"\n' if os.geteuid() == 0 else ""
        if config.has_libvirt_daemon:
            uri, self._pids, self._logs = "qemu:///system", daemon.PIDS, daemon.LOGS
            daemon.ensure_running(QEMU_CONF + owner)
        else:
            uri = f"qemu:///embed?root={layout.make_folder(layout.LIBVIRT)}"
            self._pids, self._logs = layout.LIBVIRT / "run/qemu", layout.LIBVIRT / "log/qemu"
            (layout.LIBVIRT / "etc").mkdir(exist_ok=True)
            (layout.LIBVIRT / "etc/qemu.conf").write_text(QEMU_CONF + owner)
        libvirt.registerErrorHandler(lambda *_: None, None)  # Errors are raised; do not print them too.
        libvirt.virEventRegisterDefaultImpl()
        threading.Thread(target=_run_events, name="libvirt-events", daemon=True).start()
        with _explained():
            self._connection = libvirt.open(uri)
            version = self._connection.getVersion()
            if config.has_libvirt_daemon:  # The next worker starts another daemon, which finds the VMs.
                self._connection.registerCloseCallback(lambda *_: os._exit(1), None)
        self.version = f"QEMU {version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}"
        if apparmor.confine():
            try:  # libvirt starts QEMU to answer this, which the first VM would otherwise wait for.
                self._connection.getDomainCapabilities(str(layout.CONFINED_QEMU), "x86_64", "microvm", "qemu")
            except libvirt.libvirtError as error:
                apparmor.give_up(error)

    def names(self) -> set[str]:
        return {domain.name() for domain in self._connection.listAllDomains()}

    def create_paused(self, xml: str) -> None:
        with _explained():
            self._connection.createXML(xml, libvirt.VIR_DOMAIN_START_PAUSED)

    def resume(self, name: str) -> None:
        with _explained():
            if (domain := self._connection.lookupByName(name)).state()[0] == libvirt.VIR_DOMAIN_PAUSED:
                domain.resume()

    def suspend(self, name: str) -> None:
        with _explained():
            self._connection.lookupByName(name).suspend()

    def set_metadata(self, name: str, xml: str) -> None:
        with _explained():
            self._connection.lookupByName(name).setMetadata(
                libvirt.VIR_DOMAIN_METADATA_ELEMENT,
                xml,
                "cubeweb",
                METADATA_NAMESPACE,
                libvirt.VIR_DOMAIN_AFFECT_LIVE,
            )

    def pid(self, name: str) -> int:
        return int((self._pids / f"{name}.pid").read_text())

    def query(self, name: str, command: str, /, **arguments: object) -> Any:
        """Ask a VM's QEMU about itself."""
        with _explained():
            return _monitor(self._connection.lookupByName(name), command, **arguments)

    def resize_disk(self, name: str, size: int) -> None:
        with _explained():
            self._connection.lookupByName(name).blockResize(
                "vdb", size, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES
            )

    def flatten_disk(self, name: str) -> None:
        """Have the confined QEMU copy the backing disk in, since the host reads no disk that a VM wrote."""
        with _explained():
            domain = self._connection.lookupByName(name)
            domain.blockPull("vdb", 0, 0)
            while domain.blockJobInfo("vdb", 0):
                time.sleep(0.02)
            if fromstring(domain.XMLDesc()).find(".//disk/backingStore/source") is not None:
                raise NodeError("QEMU could not merge the disk's layers.")

    def attach_disk(self, name: str, xml: str) -> None:
        with _explained():
            self._connection.lookupByName(name).attachDeviceFlags(xml, libvirt.VIR_DOMAIN_AFFECT_LIVE)

    def _terminate(self, name: str) -> bool:
        """As libvirt would. Returns whether QEMU has ended."""
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            qemu = psutil.Process(self.pid(name))
            if any(word.startswith(f"guest={name},") for word in qemu.cmdline()):
                with open(os.pidfd_open(qemu.pid), "rb", 0) as ending:
                    qemu.terminate()
                    (waiting := select.poll()).register(ending, select.POLLIN)
                    return bool(waiting.poll(1000 * TERMINATE_SECONDS))
        return False

    def destroy(self, name: str, *, quickly: bool = False) -> None:
        """libvirt takes 200 ms to see that QEMU has ended. `quickly` leaves it to tidy up afterwards."""
        try:
            if not (quickly and self._terminate(name)):
                self._connection.lookupByName(name).destroy()
        except libvirt.libvirtError as error:
            if name in self.names():  # It may have ended by itself.
                raise NodeError(f"libvirt: {error}") from error
        (self._logs / f"{name}.log").unlink(missing_ok=True)

    def last_words(self, name: str) -> str:
        """What QEMU itself complained of."""
        with contextlib.suppress(FileNotFoundError), (self._logs / f"{name}.log").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            lines = file.read().decode(errors="replace").splitlines()
            return "\n".join(
                [line for line in lines if re.search("qemu-system-x86_64: (?!warning)", line)][-3:]
            )
        return ""

    def trim_logs(self) -> None:
        """A guest can make QEMU complain without end, and these files are in memory.

        libvirt also makes a VM's log anew when it tidies up after `destroy`.
        """
        for path in self._logs.glob("*.log"):
            with contextlib.suppress(FileNotFoundError):
                if (status := path.stat()).st_size > MAX_LOG_BYTES:
                    os.truncate(path, 0)
                is_old = time.time() - status.st_mtime > LAST_WORDS_SECONDS
                if is_old and not (self._pids / f"{path.stem}.pid").exists():
                    path.unlink()

    def save_device_state(self, name: str) -> bytes:
        """Stop the VM, and return all of its state but the memory, which is in its own file."""
        with _explained():
            domain = self._connection.lookupByName(name)
            domain.suspend()
            with _migration(domain, "migrate") as channel, channel.makefile("rb") as reader:
                state = reader.read(MAX_DEVICE_STATE)
            _wait_for_migration(domain)
        return state

    def load_device_state(self, name: str, state: bytes) -> None:
        with _explained():
            domain = self._connection.lookupByName(name)
            with _migration(domain, "migrate-incoming") as channel:
                with contextlib.suppress(ConnectionError):  # QEMU's own error says more.
                    channel.sendall(state)
                    channel.shutdown(socket.SHUT_WR)
                _wait_for_migration(domain)


def _monitor(domain: Any, command: str, files: tuple[int, ...] = (), /, **arguments: object) -> Any:
    request = json.dumps({"execute": command, "arguments": arguments})
    if files:
        reply = json.loads(libvirt_qemu.qemuMonitorCommandWithFiles(domain, request, list(files), 0)[0])
    else:
        reply = json.loads(libvirt_qemu.qemuMonitorCommand(domain, request, 0))
    if "error" in reply:
        raise NodeError(f"QEMU refused {command}: {reply['error'].get('desc')}")
    return reply["return"]


@contextlib.contextmanager
def _migration(domain: Any, command: str) -> Iterator[socket.socket]:
    _monitor(
        domain, "migrate-set-capabilities", capabilities=[{"capability": "x-ignore-shared", "state": True}]
    )
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            _monitor(domain, "getfd", (theirs.fileno(),), fdname="state")
        ours.settimeout(MIGRATION_SECONDS)
        _monitor(domain, command, uri="fd:state")
        yield ours


def _wait_for_migration(domain: Any) -> None:
    deadline = time.monotonic() + MIGRATION_SECONDS
    while (status := _monitor(domain, "query-migrate")).get("status") != "completed":
        if status.get("status") == "failed" or time.monotonic() > deadline:
            why = status.get("error-desc") or (
                "it failed" if status.get("status") == "failed" else "timed out"
            )
            raise NodeError(f"QEMU could not move the VM's state: {why}")
        time.sleep(0.002)
