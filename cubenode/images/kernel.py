"""The guest kernel's modules, as a disk that every guest mounts, whatever its image."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from cubenode.errors import NodeError
from cubenode.guest.modules import TOOLS
from cubenode.host import programs
from cubenode.images.base import SQUASHFS_OPTIONS
from cubenode.images.cache import Progress, cached

BUSYBOX = "bin/busybox"
KMOD = "bin/kmod"
LIBRARIES = ("lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
LOADER = "ld-linux-x86-64.so.2"


def guest_program(root: str, *words: str) -> list[str]:
    """The command that runs a program of the guest's Debian on this machine, with its own libraries.

    `root` is relative, because the loader splits its path at colons.
    """
    library_path = ":".join(f"{root}/{folder}" for folder in LIBRARIES)
    return [f"{root}/{LIBRARIES[0]}/{LOADER}", "--inhibit-cache", "--library-path", library_path, *words]


def build_modules(cache: Path, root: Path, progress: Progress) -> Path:
    """`root` holds the unpacked packages."""

    def pack(folder: Path) -> None:
        progress("Packing the kernel's modules")
        source = max(root.glob("lib/modules/*"))
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, "root").symlink_to(root.absolute())
            tree = Path(shutil.copytree(source, Path(scratch, "lib/modules", source.name)))
            depmod = guest_program("root", "--argv0", "depmod", f"root/{KMOD}", "-b", ".", source.name)
            if (result := subprocess.run(depmod, cwd=scratch, capture_output=True, text=True)).returncode:
                raise NodeError(f"depmod failed: {result.stderr[-1000:]}")
            (tree / TOOLS).mkdir()
            shutil.copy(root / BUSYBOX, tree / TOOLS)
            (tree / TOOLS / "modprobe").symlink_to("busybox")
            for path in (tree, *tree.rglob("*")):
                path.chmod(0o755 if path.is_dir() or path.parent.name == TOOLS else 0o644)
            options = (*SQUASHFS_OPTIONS, "--all-root", f"--pack-dir={tree}")
            programs.run("gensquashfs", *options, folder / "modules.squashfs")

    recipe = root.name, root.stat().st_mtime, SQUASHFS_OPTIONS
    return cached(cache, "modules", recipe, pack) / "modules.squashfs"
