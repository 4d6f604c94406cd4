"""Lets the kernel load its modules on demand. They come on a disk of their own, with a modprobe."""

import contextlib
import os
import stat
from pathlib import Path

from cubenode.guest.linux import MS_RDONLY, mount

TOOLS = "tools"  # A static BusyBox, which needs nothing from the image.


def folder() -> str:
    return f"/lib/modules/{os.uname().release}"


def mount_disk(device: str) -> None:
    os.makedirs(os.path.realpath(folder()), exist_ok=True)
    mount(device, folder(), "squashfs", MS_RDONLY)
    Path("/proc/sys/kernel/modprobe").write_text(f"{folder()}/{TOOLS}/modprobe")
    # Opening one of these, such as /dev/loop-control, is what loads its driver.
    for line in Path(folder(), "modules.devname").read_text().splitlines():
        if not line.startswith("#"):
            _, name, number = line.split()
            kind = stat.S_IFCHR if number[0] == "c" else stat.S_IFBLK
            os.makedirs(os.path.dirname(f"/dev/{name}"), exist_ok=True)
            with contextlib.suppress(FileExistsError):
                os.mknod(f"/dev/{name}", kind | 0o600, os.makedev(*map(int, number[1:].split(":"))))
