"""Create-to-ready through the public API, beside a cold boot of the same template, on a real cluster.

Usage: python -m benchmarks.create [--creates 50] [--boots 5]

A cold boot is timed by the node, from launching QEMU to the agent having mounted the root, so it leaves out
the API, the scheduler and the clone's own set-up. A create includes them all.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.waiting import until

TARGET = 6


def cold_boot(cluster: Cluster, name: str) -> float:
    """A copy of `base` has no snapshot yet, so its first use boots it."""
    cluster.call("POST", "templates/", {"name": name})
    cluster.delete(cluster.create(template=name))
    snapshots = f"templates/{name}/"
    return float(
        until(lambda: next(it["boot_seconds"] for it in cluster.call("GET", snapshots)["snapshots"]))
    )


def create(cluster: Cluster) -> tuple[float, float]:
    """Seconds until it is Running, and until its first command has answered."""
    began = time.perf_counter()
    sandbox = cluster.create()
    ready = time.perf_counter()
    cluster.execute(sandbox, "true")
    answered = time.perf_counter()
    cluster.delete(sandbox)
    return ready - began, answered - began


def show(title: str, seconds: list[float]) -> float:
    median, p95 = statistics.median(seconds), statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    print(f"{title:<28}{len(seconds):>4} runs   median {median:6.3f} s   p95 {p95:6.3f} s")
    return median


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--creates", type=int, default=50)
    parser.add_argument("--boots", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "home")) as cluster:
        node = cluster.call("GET", "nodes/node-1/")
        print(f"{node['hypervisor']} with {node['accelerator']}, {node['capacity']['cpu']} CPUs")
        cluster.end_pool()
        until(cluster.is_tidy)
        before = cluster.footprint()
        timings = [create(cluster) for _ in range(args.creates)]
        until(cluster.is_tidy)
        after = cluster.footprint()
        boots = [cold_boot(cluster, f"copy-{number}") for number in range(args.boots)]

    ratio = show("Cold boot", boots) / show("Create to ready", [ready for ready, _ in timings])
    show("Create to first answer", [answered for _, answered in timings])
    print(f"A create is {ratio:.1f} times faster than a cold boot (target: {TARGET})")
    for kind in before:
        print(f"{kind}: {len(before[kind])} before, {len(after[kind])} after", *(before[kind] ^ after[kind]))
    return int(ratio < TARGET or before != after)


if __name__ == "__main__":
    sys.exit(main())
