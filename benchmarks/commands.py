"""How soon the SDK's commands answer, and how fast `cubeweb cp` copies small files.

Usage: python -m benchmarks.commands [--runs 10] [--files 1000]
"""

import argparse
import os
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from e2b import Sandbox

from benchmarks.figures import Spread, judge, timed, use_sdk
from tests.support.cluster import Cluster
from tests.support.release import Installation
from tests.support.waiting import until


def spreads(timings):
    found = {name: Spread.of(seconds[1:]) for name, seconds in timings.items()}  # The first loads modules.
    print(*(f"  {name:32}{it}" for name, it in found.items()), sep="\n", flush=True)
    return {name: it.median for name, it in found.items()}


def first_commands(clusters, runs):
    timings = defaultdict(list)
    for cluster in clusters.values():
        cluster.set_pool(1, 1)
    for _ in range(runs + 1):
        for name, cluster in clusters.items():
            until(
                lambda: all(len(it.processes("qemu-system")) == it.spares() == 1 for it in clusters.values()),
                300,
                0.25,
            )
            use_sdk(cluster)
            timings[name].append(timed(lambda: Sandbox.create().commands.run("true")))
            cluster.delete_all()
    medians = spreads(timings)
    judge(
        "From a create to a first answer, over the release's",
        medians["today"] / medians["release"],
        at_most=0.5,
    )


def later_commands(cluster, runs):
    """The SDK runs each command in a login shell, which REST does only if it is asked to."""
    cluster.set_pool(0, 0)
    use_sdk(cluster)
    sandbox, timings = Sandbox.create(), defaultdict(list)
    same = {"id": sandbox.sandbox_id}
    for _ in range(3 * runs + 1):
        timings["SDK"].append(timed(sandbox.commands.run, "true"))
        timings["REST"].append(timed(cluster.execute, same, "true"))
        timings["REST, in a login shell"].append(timed(cluster.execute, same, "bash", "-l", "-c", "true"))
    medians = spreads(timings)
    for baseline in list(medians)[1:]:
        judge(f"A later SDK command, over {baseline}", medians["SDK"] / medians[baseline], at_most=1.5)
    return same


def copies(cluster, sandbox, folder, count):
    for number in range(count):
        (path := folder / f"source/{number % 20}/{number}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(os.urandom(500).hex())

    def tar_in(name):
        archive = subprocess.check_output(["tar", "-cC", folder / "source", "."])
        cluster.said("exec", "-i", sandbox["id"], "--", "tar", "-x", f"--one-top-level={name}", stdin=archive)

    def tar_out(name):
        archive = cluster.cli("exec", sandbox["id"], "--", "tar", "-c", name, check=True).stdout
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)

    timings = defaultdict(list)
    for run in range(4):
        timings["tar in"].append(timed(tar_in, f"tar-{run}"))
        timings["cp in"].append(timed(cluster.said, "cp", folder / "source", f"{sandbox['id']}:cp-{run}"))
        timings["tar out"].append(timed(tar_out, f"tar-{run}"))
        timings["cp out"].append(timed(cluster.said, "cp", f"{sandbox['id']}:cp-{run}", folder))
        subprocess.run(["diff", "-r", folder / "source", folder / f"cp-{run}"], check=True)
    medians = spreads(timings)
    for way in ("in", "out"):
        judge(f"cp {way}, over tar through exec", medians[f"cp {way}"] / medians[f"tar {way}"], at_most=1.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--files", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "today/home")) as today:
        release = Installation(Path(folder, "installed"))
        with Cluster(Path(folder, "release/home"), program=release.program) as before:
            first_commands({"today": today, "release": before}, args.runs)
        copies(today, later_commands(today, args.runs), Path(folder), args.files)
        today.delete_all()


if __name__ == "__main__":
    main()
