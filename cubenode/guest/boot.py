"""From the initramfs to the sandbox's root: the template's image and layers under a writable disk."""

import errno
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from cubenode.guest import engines, linux, logins, modules
from cubenode.guest.linux import MS_MOVE, MS_NOATIME, MS_NODEV, MS_NOSUID, MS_RDONLY, MS_REC, MS_SHARED, mount

IMAGE_SERIAL = "cubeweb-image"
DISK_SERIAL = "cubeweb-disk"
MODULES_SERIAL = "cubeweb-modules"
PORT_NAME = "cubeweb.agent"
FIRST_LAYER_TARGET = 32  # On the SCSI bus, above the volumes.
SCAN_SECONDS = 60


@dataclass(frozen=True)
class Disk:
    """The writable disk's file system, which has no mount point that the sandbox can see."""

    descriptor: int
    engine_folders: list[str]

    @property
    def path(self) -> str:
        return _path_of(self.descriptor)


def _path_of(descriptor: int) -> str:
    return f"/proc/1/fd/{descriptor}"


def find_device(pattern: str, wanted: str) -> str:
    """The device whose attribute under /sys has this value. Probing order is not fixed."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        for attribute in Path("/sys").glob(pattern):
            if attribute.read_text().strip() == wanted:
                return f"/dev/{attribute.parent.name}"
        time.sleep(0.01)
    raise OSError(f"the VM has no device named {wanted}")


def _mount_layer(number: int) -> str:
    """The kernel scans the bus in the background, and names a disk before its device can be opened."""
    pattern, target = f"*:0:{FIRST_LAYER_TARGET + number}:0/block/*", f"/layers/{number}"
    deadline = time.monotonic() + SCAN_SECONDS
    while time.monotonic() < deadline:
        for disk in Path("/sys/bus/scsi/devices").glob(pattern):
            try:
                _mount_new(f"/dev/{disk.name}", target, "squashfs", MS_RDONLY)
                return target
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENXIO):
                    raise
        time.sleep(0.01)
    raise OSError(f"the VM has no disk for layer {number}")


def _mount_new(source: str, target: str, kind: str, flags: int = 0, options: str = "") -> None:
    os.makedirs(target, exist_ok=True)
    mount(source, target, kind, flags, options)


def load_drivers() -> None:
    _mount_new("proc", "/proc", "proc", MS_NOSUID | MS_NODEV)
    _mount_new("sysfs", "/sys", "sysfs", MS_NOSUID | MS_NODEV)
    _mount_new("devtmpfs", "/dev", "devtmpfs", MS_NOSUID)
    # As the kubelet sets it: a command that takes too much is then killed, and not refused its memory.
    Path("/proc/sys/vm/overcommit_memory").write_text("1")
    # Each of these would wake an idle guest every second or more often.
    for name, value in (("compaction_proactiveness", "0"), ("stat_interval", "60")):
        Path(f"/proc/sys/vm/{name}").write_text(value)
    for module in sorted(Path("/modules").iterdir()):
        linux.load_module(module)


def enter_root(layers: int = 0) -> Disk:
    """Switch to the sandbox's root."""
    _mount_new(find_device("block/vd*/serial", IMAGE_SERIAL), "/image", "squashfs", MS_RDONLY)
    _mount_new(find_device("block/vd*/serial", DISK_SERIAL), "/disk", "ext4", MS_NOATIME, "noinit_itable")
    for folder in ("/disk/upper", "/disk/work"):
        os.makedirs(folder, exist_ok=True)
    lower = ":".join(reversed(["/image", *map(_mount_layer, range(layers))]))
    options = f"lowerdir={lower},upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"
    _mount_new("overlay", "/sandbox", "overlay", 0, options)
    disk = os.open("/disk", os.O_RDONLY | os.O_DIRECTORY)

    for folder in ("/proc", "/sys", "/dev"):
        _mount_new(folder, f"/sandbox{folder}", "", MS_MOVE)
    # Everything is imported by now, and the initramfs cannot be paged out.
    for folder in ("/modules", "/usr", "/lib"):
        shutil.rmtree(folder)
    os.chdir("/sandbox")
    mount(".", "/", "", MS_MOVE)
    os.chroot(".")
    os.chdir("/")
    _furnish()
    return Disk(disk, engines.mount_folders(_path_of(disk)))


def _furnish() -> None:
    _mount_new("devpts", "/dev/pts", "devpts", MS_NOSUID, "gid=5,mode=620,ptmxmode=666")
    _mount_new("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777")
    if not os.path.lexists("/tmp"):
        os.mkdir("/tmp")
        os.chmod("/tmp", 0o1777)
    os.symlink("/proc/self/fd", "/dev/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{number}", f"/dev/{name}")
    for device in ("/dev/fuse", "/dev/net/tun"):
        os.chmod(device, 0o666)
    _mount_new("mqueue", "/dev/mqueue", "mqueue", MS_NOSUID | MS_NODEV)
    mount("", "/", flags=MS_REC | MS_SHARED)  # As systemd has it, and container engines expect.
    logins.prepare()
    try:
        modules.mount_disk(find_device("block/vd*/serial", MODULES_SERIAL))
    except OSError as error:  # A full disk, or an image with a file in the way, still boots.
        print(f"The kernel's modules cannot be loaded: {error}")
