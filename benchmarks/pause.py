"""Pause and resume of an idle `base` sandbox through the API, beside libvirt's own save and restore.

Usage: python -m benchmarks.pause [--cycles 10]

libvirt's save needs the package libvirt-daemon, which CubeWeb does not.

Both resumes end when the guest's agent has set its clock. Only ours includes the API, the scheduler, the
checksums and the store.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.create import show
from tests.support import bare_node
from tests.support.cluster import Cluster


def cycle(cluster: Cluster, sandbox: dict[str, str]) -> tuple[float, float, int]:
    began = time.perf_counter()
    paused = cluster.call("POST", f"sandboxes/{sandbox['id']}/pause/", wait=True)
    saved = time.perf_counter()
    resumed = cluster.call("POST", f"sandboxes/{sandbox['id']}/resume/", wait=True)
    assert (paused["state"], resumed["state"]) == ("Paused", "Running")
    return saved - began, time.perf_counter() - saved, paused["saved_bytes"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=10)
    cycles = parser.parse_args().cycles
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "home")) as cluster:
        sandbox = cluster.create()
        print(f"The first pause of a snapshot, which also stores that: {cycle(cluster, sandbox)[0]:.2f} s")
        ours = [cycle(cluster, sandbox) for _ in range(cycles)]
        cluster.delete(sandbox)
        (state := Path(folder, "baseline")).mkdir()
        lines = bare_node.run_module("benchmarks.libvirt_save", cluster, state, str(cycles)).splitlines()
    (pauses, resumes, sizes), (saves, restores, their_sizes) = (
        zip(*timings, strict=True) for timings in (ours, map(json.loads, lines))
    )
    pausing = show("libvirt's save", list(saves)) / show("Pause", list(pauses))
    resuming = show("libvirt's restore", list(restores)) / show("Resume", list(resumes))
    print(f"Pause is {pausing:.2f} and resume {resuming:.2f} times as fast as libvirt's (target: above 1)")
    written, theirs = statistics.median(sizes) / 2**20, statistics.median(their_sizes) / 2**20
    print(f"A pause writes {written:.0f} MiB, and libvirt's save {theirs:.0f} MiB")
    return int(min(pausing, resuming) <= 1)


if __name__ == "__main__":
    sys.exit(main())
