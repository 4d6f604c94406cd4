"""Pauses, preemptions and forks of a sandbox that has 1 GiB in use, each beside its floor.

Usage: python -m benchmarks.large_pause [--cycles 5]

A resume ends when a first command has answered.
"""

import argparse
import os
import tempfile
import time
from datetime import datetime
from pathlib import Path

from benchmarks.figures import Spread, judge, timed
from tests.support.cluster import Cluster
from tests.support.waiting import until
from tests.vm.counter import change

GIB = 1 << 30
# Each takes more than half of the node's disk, so that another must preempt it.
LARGE = {"limits": {"memory": "2Gi"}, "requests": {"memory": "128Mi", "disk": "60Gi"}}
SMALL = {"limits": {"memory": "2Gi"}, "requests": {"memory": "128Mi"}}
# It holds 1 GiB that cannot be compressed, and writes or reads each page of it when asked.
HOLDER = """
import os
block, held = os.urandom(8 << 20), bytearray(1 << 30)
while verb := open("/dev/shm/asked").read().strip():
    if verb == "write":
        for at in range(0, len(held), len(block)):
            held[at : at + len(block)] = block
    open("/dev/shm/done", "w").write(str(sum(held[::4096])))
"""


def start_holder(cluster, **fields):
    sandbox = cluster.create(**fields)
    cluster.shell(sandbox, "mkfifo /dev/shm/{asked,done}; cat > holder.py", stdin=HOLDER)
    cluster.shell(sandbox, "setsid python3 holder.py &> /dev/null &")
    return sandbox


def ask(cluster, sandbox, verb):
    return cluster.shell(sandbox, f"echo {verb} > /dev/shm/asked; cat /dev/shm/done")


def cycle(cluster, sandbox):
    def resume():
        assert change(cluster, sandbox, "resume")["state"] == "Running"
        cluster.execute(sandbox, "true")

    return timed(change, cluster, sandbox, "pause"), timed(resume)


def write_and_sync(folder):
    block = os.urandom(8 << 20)
    with open(path := Path(folder, "baseline"), "wb") as file:
        seconds = timed(
            lambda: ([file.write(block) for _ in range(GIB // len(block))], file.flush(), os.fsync(file))
        )
    path.unlink()
    return seconds


def at_rest(cluster):
    until(lambda: not list(cluster.home.glob("nodes/*/held/*")), 300, 0.2)


def untouched(cluster, idle, large, cycles):
    """Returns the median of an idle pause."""
    cycle(cluster, idle)
    print(
        "The first pause of 1 GiB, and its resume: {:.1f} s, {:.1f} s".format(*cycle(cluster, large)),
        flush=True,
    )
    timings = [(*cycle(cluster, idle), *cycle(cluster, large)) for _ in range(cycles)]
    pause, resume, large_pause, large_resume = map(Spread.of, zip(*timings, strict=True))
    print(f"Pause: {pause} idle, {large_pause} with 1 GiB. Resume: {resume}, {large_resume}")
    judge("A pause with 1 GiB untouched, over an idle one", large_pause.median / pause.median, at_most=1.5)
    judge("The same for a resume", large_resume.median / resume.median, at_most=1.5)
    return pause.median


def preemptions(cluster, large, folder, idle_pause, cycles):
    """The wait is from its create until it is bound."""
    cluster.call("POST", "priority-classes/", {"name": "urgent", "value": 10})
    waits, floors = [], []
    for _ in range(cycles):
        ask(cluster, large, "write")
        floors.append(write_and_sync(folder))
        urgent = cluster.create(requests=LARGE["requests"], priority_class="urgent")
        times = {it["reason"]: datetime.fromisoformat(it["at"]) for it in cluster.events(urgent)}
        waits.append((times["Scheduled"] - times["Created"]).total_seconds())
        at_rest(cluster)
        cluster.delete(urgent)
        cluster.reaches(large, "Running")
    wait, floor = Spread.of(waits), Spread.of(floors)
    print(f"A preemptor waits {wait}. Writing and syncing 1 GiB takes {floor}")
    judge("Its wait, over that and an idle pause", wait.median / (floor.median + idle_pause), at_most=1.5)


def forks(cluster):
    """Each reads all of the 1 GiB, since pages that nobody has touched are in nobody's PSS."""
    parent = start_holder(cluster, **SMALL)
    expected, totals = ask(cluster, parent, "write"), []
    for count in (1, 8):
        began = time.perf_counter()
        made = change(cluster, parent, "fork", {"count": count})["results"]
        seconds = time.perf_counter() - began
        assert {ask(cluster, it, "read") for it in made} == {expected}
        totals.append(sum(cluster.qemu(it).memory_full_info().pss for it in made))
        print(f"A fork into {count} takes {seconds:.1f} s, and {totals[-1] >> 20} MiB", flush=True)
        for sandbox in made:
            cluster.delete(sandbox)
    judge("The memory of 8 forks, over that of one", totals[1] / totals[0], at_most=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=5)
    cycles, room = parser.parse_args().cycles, ("--node-memory=16Gi", "--node-disk=100Gi")
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "home"), *room) as cluster:
        idle, large = cluster.create(**SMALL), start_holder(cluster, **LARGE)
        expected = ask(cluster, large, "write")
        idle_pause = untouched(cluster, idle, large, cycles)
        preemptions(cluster, large, folder, idle_pause, cycles)
        assert ask(cluster, large, "read") == expected
        cluster.delete_all()
        forks(cluster)
        cluster.delete_all()


if __name__ == "__main__":
    main()
