"""A cgroup for each VM, on cgroup v1 or v2: its CPU request is a weight, and its limit a quota."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

PERIOD_US = 100_000
# The guest holds its workload to the exact limit. Its kernel, its agent and QEMU get this on top.
OVERHEAD_MILLICORES = 100
UNHINDERED_MILLICORES = 4000


class NoCgroups(Exception):
    pass


def _own_cgroups() -> Iterator[tuple[Path, Path]]:
    """The mount point and this process's folder, in each hierarchy that may have the CPU controller."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controller: Path(path) for _, names, path in lines for controller in names.split(",")}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        root, point, kind, options = Path(fields[3]), Path(fields[4]), fields[-3], fields[-1].split(",")
        path = (
            own.get("cpu")
            if kind == "cgroup" and "cpu" in options
            else own.get("")
            if kind == "cgroup2"
            else None
        )
        if path and path.is_relative_to(root):
            yield point, point / path.relative_to(root)


def find_parent() -> Path:
    """The nearest cgroup above this process that lets it make CPU cgroups. None of another's is changed."""
    for point, own in _own_cgroups():
        for folder in (it for it in (own, *own.parents) if it.is_relative_to(point)):
            delegated = folder / "cgroup.subtree_control"
            has_cpu = "cpu" in delegated.read_text().split() if delegated.exists() else folder == own
            if has_cpu and os.access(folder, os.W_OK) and os.access(folder / "cgroup.procs", os.W_OK):
                return folder
    raise NoCgroups("this user may not make cgroups with the cpu controller")


class Cgroups:
    """A node's cgroup, and those of its VMs within it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def version(self) -> int:
        return 2 if (self.folder / "cgroup.controllers").exists() else 1

    def create(self, millicores: int) -> None:
        self.folder.mkdir(exist_ok=True)
        self._set(self.folder, millicores, None)
        if self.version == 2:
            (self.folder / "cgroup.subtree_control").write_text("+cpu")

    def confine(self, name: str, pid: int, request: int, limit: int) -> None:
        (group := self.folder / name).mkdir(exist_ok=True)
        self._set(group, request, limit + OVERHEAD_MILLICORES)
        if str(pid) not in (group / "cgroup.procs").read_text().split():
            (group / "cgroup.procs").write_text(str(pid))

    def relax(self, name: str) -> None:
        """A VM that is being saved or stopped holds others up, so it gets what it needs."""
        with contextlib.suppress(OSError):
            self._set(self.folder / name, UNHINDERED_MILLICORES, None)

    def _set(self, group: Path, weight_millicores: int, quota_millicores: int | None) -> None:
        quota = quota_millicores and quota_millicores * PERIOD_US // 1000
        if self.version == 2:
            values = {
                "cpu.weight": min(max(weight_millicores // 10, 1), 10_000),
                "cpu.max": f"{quota or 'max'} {PERIOD_US}",
            }
        else:
            shares = min(max(weight_millicores * 1024 // 1000, 2), 1 << 18)
            values = {"cpu.shares": shares, "cpu.cfs_period_us": PERIOD_US, "cpu.cfs_quota_us": quota or -1}
        for file, value in values.items():
            (group / file).write_text(str(value))

    def remove_empty(self) -> None:
        for group in self.folder.glob("*/"):
            with contextlib.suppress(OSError):
                group.rmdir()

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / name).rmdir()

    def destroy(self) -> None:
        self.remove_empty()
        with contextlib.suppress(OSError):
            self.folder.rmdir()
