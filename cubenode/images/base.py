"""The root file system of the `base` template."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from cubenode.errors import NodeError
from cubenode.host import programs
from cubenode.images import debian
from cubenode.images.cache import Progress, cached

PACKAGES = (
    "bash ca-certificates curl git iproute2 kmod less mount nano netbase procps python-is-python3 python3 "
    "python3-pip python3-venv rsync sudo vim-tiny libwrap0 openssh-client openssh-server openssh-sftp-server"
)
CUSTOMIZE = """
chroot "$1" useradd --create-home --shell /bin/bash --groups sudo user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > "$1/etc/sudoers.d/user"
chmod 0440 "$1/etc/sudoers.d/user"
printf '[global]\\nbreak-system-packages = true\\n' > "$1/etc/pip.conf"
# Each of the SDK's commands is a login shell, and this spares it a process.
sed -i 's/$(id -u)/${EUID:-$(id -u)}/' "$1/etc/profile"
rm -f "$1/etc/hostname" "$1/etc/resolv.conf"
# `cubeweb ssh` needs only the program. Whoever installs the package then gets host keys of their own.
install -D "$1/usr/sbin/sshd" "$1/usr/lib/cubeweb/sshd"
chroot "$1" dpkg --purge openssh-server
chroot "$1" sh -c 'id sshd || useradd --system --home-dir /run/sshd --shell /usr/sbin/nologin sshd'
# Without this line, Docker's init script tries to mount the cgroups of version 1.
echo 'cgroup2 /sys/fs/cgroup cgroup2 defaults 0 0' > "$1/etc/fstab"
# Without root, podman would copy every layer, in the user's home.
mkdir -p "$1/etc/containers" "$1/var/lib/containers"
mkdir -m 1777 "$1/var/lib/containers/users"
cat > "$1/etc/containers/storage.conf" <<'END'
[storage]
driver = "overlay"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
rootless_storage_path = "/var/lib/containers/users/$UID"
END
"""
OPTIONS = (
    "--variant=apt",
    f"--include={PACKAGES}",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    f"--customize-hook=set -e{CUSTOMIZE}",
)
# LZ4 and small blocks keep reads cheap for the guest, emulated or not.
SQUASHFS_OPTIONS = ("--quiet", "--compressor=lz4", "--block-size=65536", "--exportable")


def build(cache: Path, progress: Progress) -> Path:
    return build_with(cache, "base", (), (), progress)


def build_with(
    cache: Path, name: str, more_options: Sequence[str], their_recipe: tuple[object, ...], progress: Progress
) -> Path:
    def make(folder: Path) -> None:
        archive = folder / "root.tar"
        debian.bootstrap(
            archive, [*OPTIONS, *more_options], lambda step: progress(f"Building the {name} image: {step}")
        )
        progress(f"Building the {name} image: packing")
        with archive.open("rb") as source:
            command = [programs.find("tar2sqfs"), *SQUASHFS_OPTIONS, str(folder / "root.squashfs")]
            result = subprocess.run(command, stdin=source, capture_output=True, text=True)
        if result.returncode:
            raise NodeError(f"tar2sqfs failed: {result.stderr[-1000:]}")
        archive.unlink()

    return (
        cached(cache, name, (debian.SUITE, OPTIONS, SQUASHFS_OPTIONS, *their_recipe), make) / "root.squashfs"
    )
