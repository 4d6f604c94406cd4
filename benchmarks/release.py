"""Today's guests beside those of the last release: what an idle one costs, and how fast programs run in it.

Usage: python -m benchmarks.release [--runs 20] [--guest-cpu Westmere]

The clusters run at once, and take turns. Each `--guest-cpu` adds one of today's with that CPU.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.baselines import REST_SECONDS
from benchmarks.figures import judge, timed
from tests.support.cluster import Cluster
from tests.support.release import Installation
from tests.support.waiting import until

IDLERS = 8
PROGRAM_RUNS = 5
PROGRAMS = {
    "starting 50 programs": "for _ in {1..50}; do /bin/true; done",
    "starting Python": "python3 -c 'import asyncio, json'",
    "a Python loop": "python3 -c 'print(len({str(i): i for i in range(300000)}))'",
    "gzip and SHA-256": "head -c 8M /usr/bin/python3 | gzip -1 | sha256sum",
    "copying memory": "dd if=/dev/zero of=/dev/shm/x bs=1M count=64 status=none; cat /dev/shm/x >/dev/null",
}


def measure(clusters, runs):
    found = defaultdict(lambda: defaultdict(list))
    for pool, title in ((1, "create from the pool"), (0, "create with no pool")):
        for cluster in clusters.values():
            cluster.set_pool(pool, pool)
        for _ in range(runs):
            for name, cluster in clusters.items():
                until(
                    lambda n=pool: all(
                        len(it.processes("qemu-system")) == it.spares() == n for it in clusters.values()
                    ),
                    300,
                    0.25,
                )
                began = time.perf_counter()
                sandbox = cluster.create()
                found[title][name].append(time.perf_counter() - began)
                if not pool:
                    found["its first command"][name].append(timed(cluster.execute, sandbox, "true"))
                    found["its second command"][name].append(timed(cluster.execute, sandbox, "true"))
                cluster.delete(sandbox)

    idlers = {name: [cluster.create() for _ in range(IDLERS)] for name, cluster in clusters.items()}
    time.sleep(REST_SECONDS)
    for name, cluster in clusters.items():
        found["idle memory"][name] = [cluster.qemu(it).memory_full_info().pss for it in idlers[name]]
        for sandbox in idlers[name][1:]:
            cluster.delete(sandbox)
    for title, script in PROGRAMS.items():
        for _ in range(PROGRAM_RUNS):
            for name, cluster in clusters.items():
                found[title][name].append(timed(cluster.shell, idlers[name][0], script))
    for cluster in clusters.values():
        cluster.delete_all()
    return {title: {name: statistics.median(it) for name, it in row.items()} for title, row in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--guest-cpu", action="append", default=[])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as held:
        release = Installation(Path(folder, "installed"))
        clusters = {"release": Cluster(Path(folder, "release/home"), program=release.program)}
        for number, cpu in enumerate(["auto", *args.guest_cpu]):
            clusters[cpu] = Cluster(Path(folder, f"{number}/home"), f"--guest-cpu={cpu}")
        for cluster in clusters.values():
            held.enter_context(cluster)
        medians = measure(clusters, args.runs)

    for title, row in medians.items():
        unit, scale = ("MiB", 2**-20) if title == "idle memory" else ("ms", 1000)
        cells = (f"{name} {it * scale:.1f} {unit} ({it / row['release']:.2f})" for name, it in row.items())
        print(f"{title:<22}", *cells, sep="   ")
    for title in ("create from the pool", "create with no pool", "idle memory"):
        judge(
            f"{title}, over the release's", medians[title]["auto"] / medians[title]["release"], at_most=1.05
        )


if __name__ == "__main__":
    main()
