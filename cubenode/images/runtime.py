"""The guest's kernel, and an initramfs with the agent and exactly the Python that it needs."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import cubenode.guest
import cubespec.folder_streams
import cubespec.streams
import cubespec.version
from cubenode.errors import NodeError
from cubenode.images import cpio, debian, kernel
from cubenode.images.cache import Progress, cached
from cubenode.images.kernel import LIBRARIES, LOADER

PACKAGES = "busybox-static kmod libpython3-stdlib linux-image-cloud-amd64 python3-minimal"
OPTIONS = ("--variant=extract", f"--include={PACKAGES}")
DRIVERS = (
    "virtio_mmio virtio_blk virtio_console virtio_net virtio_balloon virtio_scsi sd_mod "
    "squashfs overlay fuse tun nfsv4 nfsd"
)
PYTHON = "usr/bin/python3.11"
STANDARD_LIBRARY = "usr/lib/python3.11"

# asyncio would otherwise bring OpenSSL along.
IMPORT_AGENT = "import sys; sys.modules['ssl'] = None; from cubenode.guest.agent import main"
INIT = f"#!/{PYTHON} -S\n{IMPORT_AGENT}\nmain()\n"
# Run by the guest's Python on the host: writes each module that the agent imports to argv[1].
COLLECT = f"""
{IMPORT_AGENT}
import os
modules = [m for m in list(sys.modules.values()) if getattr(m, "__file__", None)]
import py_compile, shutil
for module in modules:
    name = module.__spec__.name.replace(".", "/") + ("/__init__" if hasattr(module, "__path__") else "")
    if module.__file__.endswith(".so"):
        os.makedirs(sys.argv[1] + "/lib-dynload", exist_ok=True)
        shutil.copy(module.__file__, sys.argv[1] + "/lib-dynload")
    else:
        py_compile.compile(module.__file__, f"{{sys.argv[1]}}/{{name}}.pyc", name + ".py", doraise=True)
"""


def build(cache: Path, progress: Progress) -> Path:
    """Return a folder that holds `kernel`, `initramfs` and `modules.squashfs`."""

    def fetch(folder: Path) -> None:
        debian.bootstrap(folder / "root.tar", OPTIONS, lambda step: progress(f"Fetching the kernel: {step}"))
        _unpack(folder / "root.tar", folder)
        (folder / "root.tar").unlink()

    root = cached(cache, "packages", (debian.SUITE, OPTIONS), fetch)
    sources, modules = _agent_sources(), kernel.build_modules(cache, root, progress)

    def assemble(folder: Path) -> None:
        progress("Packing the guest agent")
        shutil.copyfile(max(root.glob("boot/vmlinuz-*")), folder / "kernel")
        files = {"init": INIT.encode()} | _drivers(root) | _python(root, sources)
        (folder / "initramfs").write_bytes(cpio.archive(files))
        (folder / modules.name).hardlink_to(modules)

    return cached(cache, "runtime", (modules.parent.name, DRIVERS, COLLECT, sources), assemble)


def _agent_sources() -> dict[str, bytes]:
    guest = Path(cubenode.guest.__file__).parent
    sources = {f"cubenode/guest/{path.name}": path.read_bytes() for path in sorted(guest.glob("*.py"))}
    for path in map(
        Path, (cubespec.folder_streams.__file__, cubespec.streams.__file__, cubespec.version.__file__)
    ):
        sources[f"cubespec/{path.name}"] = path.read_bytes()
    return sources | {"cubenode/__init__.py": b"", "cubespec/__init__.py": b""}


def _unpack(archive: Path, folder: Path) -> None:
    parts = ("boot/", "lib/modules/", kernel.BUSYBOX, kernel.KMOD, PYTHON, STANDARD_LIBRARY, *LIBRARIES)
    wanted = tuple(f"./{path}" for path in parts)
    with tarfile.open(archive) as tar:
        for member in tar:
            target = folder / member.name
            if not member.name.startswith(wanted) or ".." in target.relative_to(folder).parts:
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.issym() and "/" not in member.linkname:
                target.symlink_to(member.linkname)
            elif member.isfile() and (content := tar.extractfile(member)):
                target.write_bytes(content.read())
                target.chmod(0o755)


def _drivers(root: Path) -> dict[str, bytes]:
    """The modules, numbered so that each loads after those it depends on."""
    paths = {path.stem.replace("-", "_"): path for path in root.glob("lib/modules/**/*.ko")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name not in ordered:
            module = paths[name].read_bytes()
            depends = re.search(rb"\0depends=([\w,-]*)\0", module)
            for other in filter(None, depends[1].decode().split(",") if depends else ()):
                add(other.replace("-", "_"))
            ordered[name] = module

    for driver in DRIVERS.split():
        add(driver)
    return {f"modules/{number:02}-{name}.ko": ordered[name] for number, name in enumerate(ordered)}


def _python(root: Path, sources: dict[str, bytes]) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in sources.items():
            path = Path(scratch, "source", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source)
        collected = Path(scratch, "collected")
        Path(scratch, "root").symlink_to(root.absolute())  # Python too splits its paths at colons.
        command = kernel.guest_program("root", f"root/{PYTHON}", "-SB", "-c", COLLECT, "collected")
        env = {"PYTHONHOME": "root/usr", "PYTHONPATH": "source", "PYTHONUTF8": "1", "LD_DEBUG": "libs"}
        result = subprocess.run(command, cwd=scratch, env=env, capture_output=True, text=True)
        if result.returncode:
            said = [line for line in result.stderr.splitlines() if not re.match(r"\s+\d+:", line)]
            raise NodeError("The guest's Python cannot load the agent:\n" + "\n".join(said[-10:]))
        files = {
            f"{STANDARD_LIBRARY}/{path.relative_to(collected)}": path.read_bytes()
            for path in collected.rglob("*")
            if path.is_file()
        }
    for library in re.findall(r"calling init: root/(\S+)", result.stderr):
        if os.path.dirname(library) in LIBRARIES:
            files[f"{LIBRARIES[0]}/{os.path.basename(library)}"] = (root / library).read_bytes()
    files[f"lib64/{LOADER}"] = files.pop(f"{LIBRARIES[0]}/{LOADER}")
    files[PYTHON] = (root / PYTHON).read_bytes()
    return files
