"""An emulated Debian server, for what needs a kernel of its own. It has no network device.

It has AppArmor, with the profiles of libvirt's system daemon loaded, and KVM on an emulated AMD processor.
It runs this checkout with this Python's packages, so this Python must be Debian 12's too.
"""

import json
import re
import shlex
import subprocess
import sysconfig
import tarfile
from pathlib import Path

from cubenode import images
from cubenode.host import programs
from cubenode.images import base, cpio
from cubeweb.home import Home, cache_folder
from cubeweb.local import services
from cubeweb.local.options import NodeOptions
from tests.support.cluster import CHECKOUT

PACKAGES = (
    "apparmor busybox-static e2fsprogs kmod libvirt-daemon-system linux-image-cloud-amd64 nftables "
    "qemu-system-x86 qemu-utils"
)
OPTIONS = (f"--include={PACKAGES}",)
DRIVERS = ("virtio_pci", "virtio_blk", "squashfs")
SOURCES = ("cubenode", "cubespec", "cubeweb", "tests")
# These are paths in the machine.
CONFIG, CACHE, REPORT = Path("/mnt/config.json"), Path("/mnt/cache"), Path("/dev/ttyS1")

INIT = """#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod $module; done
/busybox mkdir -p /dev /root
/busybox mount -t devtmpfs dev /dev
/busybox mount -t squashfs -o ro /dev/vda /root
/busybox mount -t squashfs -o ro /dev/vdb /root/mnt
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /bin/sh /mnt/start
"""
# What systemd, udev and apparmor.service would do. The root is not an overlay, which AppArmor sees through.
START = """
set -e
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 LIBVIRT_DEBUG=4 PYTHONPATH=/mnt/checkout:/mnt/packages
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t securityfs security /sys/kernel/security
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs tmp /tmp
cp -r /etc/apparmor.d/libvirt /run/profiles
mount --bind /run/profiles /etc/apparmor.d/libvirt
echo 0 >/proc/sys/kernel/printk_ratelimit
modprobe -a kvm_amd tun
apparmor_parser --skip-cache /etc/apparmor.d/usr.sbin.libvirtd /etc/apparmor.d/usr.lib.libvirt.virt-aa-helper
{command} || echo "It ended with status $?"
stty -F {report} raw  # This waits until the report is sent.
busybox reboot -f
"""


def _read(image, path):
    return subprocess.run(["rdsquashfs", "--cat", path, image], capture_output=True, check=True).stdout


def _write_boot_files(root, folder):
    listing = subprocess.run(["rdsquashfs", "--list", "boot", root], capture_output=True, text=True).stdout
    version = re.search(r"vmlinuz-(\S+)", listing)[1]
    (folder / "kernel").write_bytes(_read(root, f"boot/vmlinuz-{version}"))
    modules, ordered = f"usr/lib/modules/{version}", {}
    for line in _read(root, f"{modules}/modules.dep").decode().splitlines():
        paths = line.replace(":", "").split()
        if Path(paths[0]).stem in DRIVERS:
            ordered |= dict.fromkeys(reversed(paths))
    files = {f"modules/{number:02}.ko": _read(root, f"{modules}/{it}") for number, it in enumerate(ordered)}
    files |= {"init": INIT.encode(), "busybox": _read(root, "usr/bin/busybox")}
    (folder / "initramfs").write_bytes(cpio.archive(files))


def _write_payload(folder, command):
    """The code, the guests' images, and a node's configuration with room for its folders in /tmp."""
    cache, home = cache_folder(), Home(folder / "home")
    built = images.build_all(cache, print)
    home.node("node").parent.mkdir(parents=True)
    config = services.node_config("node", "", NodeOptions(), home, built, Path("/tmp"), "it is emulated")
    config = config.model_copy(update={"cache": CACHE, "state": Path("/tmp/state")})
    (folder / "config.json").write_text(config.model_dump_json())
    (folder / "start").write_text(START.format(command=shlex.join(command), report=REPORT))

    contents = {name: folder / name for name in ("config.json", "start")}
    contents |= {f"checkout/{name}": CHECKOUT / name for name in SOURCES}
    contents |= {"packages": sysconfig.get_path("purelib")}
    for path in vars(built).values():
        name = path.relative_to(cache).parts[0]
        contents[f"cache/{name}"] = cache / name
    packing = [programs.find("tar2sqfs"), *base.SQUASHFS_OPTIONS, "--num-jobs=1", folder / "payload"]
    with (
        subprocess.Popen(packing, stdin=subprocess.PIPE) as packer,
        tarfile.open(fileobj=packer.stdin, mode="w|", dereference=True) as archive,
    ):
        for name, path in contents.items():
            archive.add(path, name)
    assert packer.returncode == 0


def report(**facts):
    """From inside the machine, to the caller of `run`."""
    with REPORT.open("w") as port:
        print(json.dumps(facts), file=port)


def run(folder, command, seconds):
    """Run a command as the machine's root. Returns what it reported, and the console."""
    root = base.build_with(cache_folder(), "emulated", OPTIONS, OPTIONS, print)
    _write_boot_files(root, folder)
    _write_payload(folder, command)
    qemu = ["nice", programs.find("qemu-system-x86_64"), "-nodefaults", "-display", "none", "-no-reboot"]
    qemu += ["-accel", "tcg", "-cpu", "EPYC,svm=on,npt=on", "-smp", "1", "-m", "4G", "-nic", "none"]
    qemu += ["-kernel", "kernel", "-initrd", "initramfs", "-serial", "file:console", "-serial", "file:report"]
    qemu += ["-append", "console=ttyS0 quiet panic=-1 no_timer_check tsc=reliable mitigations=off"]
    for disk in (str(root).replace(",", ",,"), "payload"):
        qemu += ["-drive", f"file={disk},format=raw,if=virtio,readonly=on"]
    try:
        result = subprocess.run(qemu, cwd=folder, capture_output=True, text=True, timeout=seconds)
    finally:
        (folder / "payload").unlink()
    assert result.returncode == 0, result.stderr
    reports = [json.loads(line) for line in (folder / "report").read_text().splitlines()]
    return reports, (folder / "console").read_text(errors="replace")
