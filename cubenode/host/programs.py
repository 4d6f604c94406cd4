"""Finding and running the machine's programs."""

import os
import shutil
import subprocess
from pathlib import Path

from cubenode.errors import NodeError

# Each program that a cluster runs, and the Debian package that holds it.
PACKAGES = {
    "cc": "gcc",
    "gensquashfs": "squashfs-tools-ng",
    "ip": "iproute2",
    "mke2fs": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "nft": "nftables",
    "nsenter": "util-linux",
    "qemu-img": "qemu-utils",
    "qemu-system-x86_64": "qemu-system-x86",
    "redis-server": "redis-server",
    "setpriv": "util-linux",
    "skopeo": "skopeo",
    "slirp4netns": "slirp4netns",
    "sqfs2tar": "squashfs-tools-ng",
    "tar2sqfs": "squashfs-tools-ng",
    "unshare": "util-linux",
}


def search_path() -> str:
    """An ordinary user's PATH on Debian lacks the sbin folders."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def find(program: str) -> str:
    if path := shutil.which(program, path=search_path()):
        return path
    raise NodeError(f"{program} is not installed. Install it: sudo apt-get install {PACKAGES[program]}")


def run(program: str, *arguments: str | Path, stdin: str = "", cwd: Path | None = None) -> str:
    command = [find(program), *arguments]
    result = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise NodeError(f"{program} failed: {result.stderr.strip()[-1000:]}")
    return result.stdout
