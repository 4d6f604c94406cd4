"""One AppArmor profile for every QEMU of a node that runs as root.

libvirt would compile a profile at each VM's start, and leave out the files that only QEMU's arguments name.
This one is loaded once. The kernel applies it to whatever is started through `layout.CONFINED_QEMU`.
"""

import logging
import os
import shlex
import shutil
from pathlib import Path

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.host import programs
from cubenode.vm import daemon

NAME = "cubeweb-qemu"
SWITCH = Path("/sys/module/apparmor/parameters/enabled")

log = logging.getLogger(__name__)


def profile(qemu: Path) -> str:
    """A machine's nodes share it, and all see their folders at the same paths."""
    return f"""
# Without this line, a parser may leave the network unrestricted.
abi <abi/3.0>,

profile {NAME} {layout.CONFINED_QEMU} flags=(attach_disconnected) {{
  {layout.CONFINED_QEMU} r,
  "{qemu}" mrix,

  # What QEMU and its libraries read differs between distributions.
  / r,
  /{{usr,bin,lib,lib64}}/** mr,
  /{{etc,proc,sys}}/** r,
  owner /proc/*/task/*/comm w,
  /dev/{{random,urandom}} r,
  /dev/{{null,zero,kvm,net/tun}} rwk,

  # QEMU locks also the disks that it only reads, and the memory guard is a library in the cache.
  {layout.CACHE}/** mrk,
  {layout.IMAGES}/** rk,
  {layout.SNAPSHOTS}/** rk,
  {layout.SANDBOXES}/** rwk,
  {layout.SPARES}/** rwk,
  {layout.SCRATCH}/** rwk,
  {layout.VOLUMES}/** rwk,

  # Its monitor, log and process id: with the embedded driver, and then with the daemon.
  {layout.LIBVIRT}/lib/qemu/{{domain,qmp}}-*/* rwk,
  {layout.LIBVIRT}/log/qemu/*.log w,
  {layout.LIBVIRT}/run/qemu/*.pid rwk,
  {daemon.DATA}/qemu/{{domain,qmp}}-*/* rwk,
  {daemon.LOGS}/*.log w,
  {daemon.PIDS}/*.pid rwk,

  # libvirt gives this to the QEMU that it asks for its features. A VM's has no capabilities.
  capability dac_override,

  network unix,
  unix,
  signal (receive),
  signal (send) peer={NAME},
  # The node reads and writes a clone's memory, to pause and resume it.
  ptrace (readby, tracedby),
}}
"""


def _is_enabled() -> bool:
    return SWITCH.exists() and SWITCH.read_text().strip() == "Y"


def confine() -> bool:
    """Have VMs start under the profile from now on, if this machine can. Running ones are left alone."""
    if os.geteuid() != 0 or not _is_enabled():
        return False
    try:
        if not shutil.which("apparmor_parser", path=programs.search_path()):
            raise NodeError("apparmor_parser is not installed. Install it: sudo apt-get install apparmor")
        qemu = Path(programs.find("qemu-system-x86_64"))
        programs.run("apparmor_parser", "--replace", "--skip-cache", stdin=profile(qemu.resolve()))
    except (NodeError, OSError) as error:
        give_up(error)
        return False
    # A script and not a link, since AppArmor goes by the file that a link leads to.
    draft = layout.CONFINED_QEMU.with_suffix(".draft")
    draft.write_text(f'#!/bin/sh\nexec {shlex.quote(str(qemu))} "$@"\n')
    draft.chmod(0o755)
    draft.rename(layout.CONFINED_QEMU)
    return True


def give_up(why: Exception) -> None:
    layout.CONFINED_QEMU.unlink(missing_ok=True)
    log.warning("New VMs run without an AppArmor profile: %s", why)
