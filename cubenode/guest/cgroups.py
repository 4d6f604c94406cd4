"""The cgroup that bounds all of a sandbox's processes, and one inside it for each command.

The outer one is the root of a cgroup namespace, so the cgroups that a container engine makes are inside it.
"""

import contextlib
import os
import signal
from collections import deque

from cubenode.guest import linux
from cubenode.guest.linux import MS_NODEV, MS_NOSUID, mount

MOUNT_POINT = "/sys/fs/cgroup"
CPU_PERIOD_US = 100_000
MEMORY_FOR_A_TASK = 512 << 10
FEWEST_TASKS = 256
KEPT_EMPTY = 8
CHECKED_AT_ONCE = 4


class Cgroup:
    """It is reached by a descriptor, since root in the sandbox may rearrange the mounts."""

    def __init__(self, name: str, parent: "Cgroup | None" = None) -> None:
        self.name = name
        self.limits: dict[str, str] = {}
        above = parent.folder if parent else None
        self.folder: int = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=above)

    def read(self, name: str) -> str:
        file = os.open(name, os.O_RDONLY, dir_fd=self.folder)
        try:
            return os.read(file, 4096).decode()
        finally:
            os.close(file)

    def write(self, name: str, text: str) -> None:
        file = os.open(name, os.O_WRONLY, dir_fd=self.folder)
        try:
            os.write(file, text.encode())
        finally:
            os.close(file)

    def enter(self) -> None:
        self.write("cgroup.procs", "0")

    def set_limits(self, limits: dict[str, str]) -> None:
        for name, value in limits.items():
            if self.limits.get(name) != value:
                self.write(name, value)
                self.limits[name] = value

    def is_populated(self) -> bool:
        with contextlib.suppress(OSError):  # It may have been removed.
            return "populated 1" in self.read("cgroup.events")
        return False

    def memory_kills(self) -> int:
        with contextlib.suppress(OSError):
            return int(self.read("memory.events").partition("oom_kill ")[2].split()[0])
        return 0

    def pids(self) -> list[int]:
        """Also those in the cgroups below it."""
        found: list[int] = []
        with contextlib.suppress(OSError):
            for _, _, _, folder in os.fwalk(dir_fd=self.folder):
                with contextlib.suppress(OSError), open(os.open("cgroup.procs", 0, dir_fd=folder)) as file:
                    found += filter(None, map(int, file))
        return found

    def send_signal(self, number: int, *, but: int = 0) -> None:
        if number == signal.SIGKILL:  # This also catches those that are forking.
            with contextlib.suppress(OSError):
                self.write("cgroup.kill", "1")
            return
        for pid in set(self.pids()) - {but}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


class Workload(Cgroup):
    def __init__(self) -> None:
        """The agent enters the namespace, so that its children have it, but stays outside the limits."""
        mount("cgroup2", MOUNT_POINT, "cgroup2", MS_NOSUID | MS_NODEV, "favordynmods")
        root = Cgroup(MOUNT_POINT)
        root.write("cgroup.subtree_control", "+cpu +cpuset +io +memory +pids")
        os.mkdir("workload", dir_fd=root.folder)
        super().__init__("workload", root)
        self.enter()
        linux.unshare_cgroups()
        root.enter()
        os.close(root.folder)
        linux.detach(MOUNT_POINT)
        mount("cgroup2", MOUNT_POINT, "cgroup2", MS_NOSUID | MS_NODEV)
        self.write("cgroup.subtree_control", "+cpu +memory")
        self._shown_limits: dict[str, str] = {}
        self._made = 0
        self._empty: list[Cgroup] = []
        self._lingering: deque[Cgroup] = deque()  # With what an ended command left in the background.
        self.give_back(self.take())

    def limit(self, millicores: int, memory: int) -> None:
        is_bounded = millicores < 1000 * (os.cpu_count() or 1)
        quota = max(1000, millicores * CPU_PERIOD_US // 1000) if is_bounded else "max"
        # Runtimes such as Java's and Go's size themselves by their own cgroup alone, so each has these too.
        self._shown_limits = {"memory.max": str(memory), "cpu.max": f"{quota} {CPU_PERIOD_US}"}
        tasks = max(FEWEST_TASKS, memory // MEMORY_FOR_A_TASK)
        self.set_limits(self._shown_limits | {"pids.max": str(tasks)})

    def freeze(self, frozen: bool) -> None:
        with contextlib.suppress(OSError):
            self.write("cgroup.freeze", str(int(frozen)))

    def take(self) -> Cgroup:
        """An empty cgroup for a command. They are reused, since making one takes longer than `true` does."""
        for _ in range(0 if self._empty else min(len(self._lingering), CHECKED_AT_ONCE)):
            self.give_back(self._lingering.popleft())
        while self._empty and not os.access("cgroup.procs", os.F_OK, dir_fd=self._empty[-1].folder):
            os.close(self._empty.pop().folder)
        if self._empty:
            cgroup = self._empty.pop()
        else:
            self._made += 1
            os.mkdir(name := f"command-{self._made}", dir_fd=self.folder)
            cgroup = Cgroup(name, self)
        with contextlib.suppress(OSError):  # Root may have turned the controllers off.
            cgroup.set_limits(self._shown_limits)
        return cgroup

    def give_back(self, cgroup: Cgroup) -> None:
        if cgroup.is_populated():
            self._lingering.append(cgroup)
        elif len(self._empty) < KEPT_EMPTY:
            self._empty.append(cgroup)
        else:
            os.close(cgroup.folder)
            with contextlib.suppress(OSError):
                os.rmdir(cgroup.name, dir_fd=self.folder)
