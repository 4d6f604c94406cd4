"""How the benchmarks time things and state their results."""

import contextlib
import os
import statistics
import time
from typing import NamedTuple

import psutil

from cubeweb import env_file
from cubeweb.home import Home


class Spread(NamedTuple):
    median: float
    p95: float

    @classmethod
    def of(cls, values):
        values = list(values)
        p95 = statistics.quantiles(values, n=20, method="inclusive")[-1] if len(values) > 1 else values[0]
        return cls(statistics.median(values), p95)

    def __str__(self):
        digits = 2 if self.median < 0.01 else 0
        return f"{1000 * self.median:.{digits}f} ms (p95 {1000 * self.p95:.{digits}f})"


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def judge(measure, value, *, at_most=None, at_least=None):
    is_met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    print(f"{'met   ' if is_met else 'MISSED'}  {measure}: {value:.2f} (target: {target})", flush=True)


def cpu_seconds(processes):
    """With that of their children that have ended."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def use_sdk(cluster):
    """Point the E2B SDK at this cluster."""
    exported = env_file.read(Home(cluster.home)).items()
    os.environ.update({name: it for name, it in exported if name.startswith("E2B_")}, NO_PROXY="127.0.0.1")
