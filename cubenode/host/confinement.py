"""What a sandbox's QEMU may take of its host, by its requests, limits and class of service."""

import contextlib
import logging
from pathlib import Path

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.host.cgroups import UNHINDERED_MILLICORES, Cgroups
from cubespec.messages import SandboxSpec
from cubespec.qos import oom_score_adjustment
from cubespec.resources import CPU, MEMORY

NODE_OOM_SCORE = -999

log = logging.getLogger(__name__)


def set_oom_score(pid: int | str, score: int) -> None:
    """Going below 0 takes CAP_SYS_RESOURCE."""
    for attempt in (score, max(score, 0)):
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/oom_score_adj").write_text(str(attempt))
            return


class Confinement:
    def __init__(self, config: NodeConfig) -> None:
        self._memory = config.capacity[MEMORY]
        self._cgroups = Cgroups(layout.CGROUP) if config.cgroup else None
        self.description = (
            f"cgroup v{self._cgroups.version}" if self._cgroups else f"none: {config.cgroup_problem}"
        )

    def confine(self, name: str, pid: int, spec: SandboxSpec) -> None:
        set_oom_score(pid, oom_score_adjustment(spec.qos, spec.requests.get(MEMORY, 0), self._memory))
        try:
            if self._cgroups:
                self._cgroups.confine(name, pid, spec.requests.get(CPU, 0), spec.limits[CPU])
        except OSError as error:
            log.warning("Cannot limit the CPU of %s on the host: %s", name, error)

    def put_last(self, name: str, pid: int) -> None:
        """It runs when no sandbox wants to, and is the first that the kernel kills."""
        set_oom_score(pid, 1000)
        with contextlib.suppress(OSError):
            if self._cgroups:
                self._cgroups.confine(name, pid, 0, UNHINDERED_MILLICORES)

    def relax(self, name: str) -> None:
        if self._cgroups:
            self._cgroups.relax(name)

    def release(self, name: str) -> None:
        if self._cgroups:
            self._cgroups.remove(name)

    def tidy(self) -> None:
        if self._cgroups:
            self._cgroups.remove_empty()
