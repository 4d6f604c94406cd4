"""A libvirtd of the node's own, for `qemu:///system`. The machine's could not see the node's taps."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.guest import linux
from cubenode.host import programs

PROGRAM = layout.ROOT / "libvirtd"
DATA = Path("/var/lib/libvirt")
PIDS = Path("/run/libvirt/qemu")
LOGS = Path("/var/log/libvirt/qemu")
SOCKET = "/run/libvirt/libvirt-sock"
START_SECONDS = 60
DAEMON_CONF = """
auth_unix_ro = "none"
auth_unix_rw = "none"
unix_sock_ro_perms = "0700"
unix_sock_rw_perms = "0700"
"""


def _answers() -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(SOCKET) == 0


def ensure_running(qemu_conf: str) -> None:
    if _answers():
        return
    # Covered, so that it neither starts nor changes anything of the machine's own libvirt.
    for folder in ("/etc/libvirt", DATA, "/var/cache/libvirt", LOGS.parent):
        if not os.path.ismount(folder):
            os.makedirs(folder, exist_ok=True)
            linux.mount("tmpfs", folder, "tmpfs", linux.MS_NOSUID, "mode=755")
    Path("/etc/libvirt/qemu.conf").write_text(qemu_conf)
    Path("/etc/libvirt/libvirtd.conf").write_text(DAEMON_CONF)
    if not (installed := shutil.which("libvirtd", path=programs.search_path())):
        raise NodeError("qemu:///system needs libvirtd. To mend it: sudo apt-get install libvirt-daemon")
    # A copy, as the machine's AppArmor profile for that path would not let it start or end the node's QEMU.
    PROGRAM.unlink(missing_ok=True)
    shutil.copy(installed, PROGRAM)
    subprocess.Popen([PROGRAM], stdin=subprocess.DEVNULL, start_new_session=True)
    deadline = time.monotonic() + START_SECONDS
    while not _answers():
        if time.monotonic() > deadline:
            raise NodeError("libvirtd did not start.")
        time.sleep(0.1)
