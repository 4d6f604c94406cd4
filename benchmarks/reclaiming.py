"""How soon an owner has its guarantee back from a borrower's job, on real VMs.

Usage: python -m benchmarks.reclaiming [--runs 3]

The baseline is a pause of as many of that job's tasks, asked for together through the API.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.figures import judge, timed
from tests.support.cluster import Cluster
from tests.support.waiting import until

ROOM, GUARANTEED = 12, 4
TASK = ["--image=base", "--requests=cpu=50m,memory=256Mi", "--", "sleep", "3600"]


def having(cluster, project, *states):
    return cluster.call("GET", "sandboxes/", project=project, state=list(states))["results"]


def until_full(cluster):
    until(lambda: len(having(cluster, "default", "Running")) == ROOM, 600, 0.5)
    until(lambda: not any(it["is_uploading"] for it in having(cluster, "default", "Pending")), 600, 0.5)


def pause(cluster, count):
    tasks = having(cluster, "default", "Running")[:count]

    def all_of_them():
        for wait in (False, True):
            for task in tasks:
                cluster.call("POST", f"sandboxes/{task['id']}/pause/", wait=wait)

    seconds = timed(all_of_them)
    for task in tasks:
        cluster.call("POST", f"sandboxes/{task['id']}/resume/")
    until_full(cluster)
    return seconds


def reclaim(cluster):
    """The seconds from the owner's request until all of its tasks have their room, and until they run."""
    task = {"command": ["sleep", "3600"], "requests": {"cpu": "50m", "memory": "256Mi"}, "grace_period": 0}
    began = time.perf_counter()
    job = {
        "name": "own",
        "project": "owner",
        "sandbox": task,
        "completions": GUARANTEED,
        "parallelism": GUARANTEED,
    }
    cluster.call("POST", "jobs/", job)
    seconds = []
    for states in (("Starting", "Running"), ("Running",)):
        until(lambda states=states: len(having(cluster, "owner", *states)) == GUARANTEED, 600, 0.1)
        seconds.append(time.perf_counter() - began)
    cluster.said("delete", "job", "own", "-n", "owner")
    until_full(cluster)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder, "home"), "--nodes=2", "--node-memory=1536Mi") as cluster,
    ):
        cluster.call("POST", "projects/", {"name": "owner"})
        cluster.said("share", "-n", "owner", f"--memory={256 * GUARANTEED}Mi")
        cluster.said("job", "run", "borrower", f"--count={ROOM}", *TASK)
        until_full(cluster)
        pause(cluster, ROOM)  # The first pause on each node also stores its template.
        turns = [(pause(cluster, 1), pause(cluster, GUARANTEED), *reclaim(cluster)) for _ in range(runs)]
        cluster.delete_all()
    one, together, bound, running = map(statistics.median, zip(*turns, strict=True))
    print(f"One pause takes {one:.2f} s, and {GUARANTEED} together {together:.2f} s.")
    print(
        f"The owner's {GUARANTEED} tasks have their room after {bound:.2f} s, and run after {running:.2f} s."
    )
    judge("Until it has its room, in pauses of as many tasks", bound / together, at_most=2)


if __name__ == "__main__":
    main()
