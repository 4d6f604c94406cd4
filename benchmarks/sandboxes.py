"""How fast real sandboxes are handed over, and what they cost, each beside its floor in the same run.

Usage: python -m benchmarks.sandboxes [--runs 30] [--crowd 100]
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import psutil
from e2b import Sandbox

from benchmarks.baselines import IDLERS, REST_SECONDS
from benchmarks.figures import Spread, cpu_seconds, judge, timed, use_sdk
from tests.support import bare_node
from tests.support.cluster import Cluster
from tests.support.waiting import until

IDLE_SECONDS = 30


def bare_qemu(accelerator):
    command = ["qemu-system-x86_64", "-machine", f"microvm,accel={accelerator}", "-m", "512", "-S"]
    command += ["-nodefaults", "-display", "none", "-qmp", "stdio"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as qemu:
        qemu.stdout.readline()
        qemu.stdin.write(b'{"execute": "qmp_capabilities"}\n')
        assert b"return" in qemu.stdout.readline()
        seconds = time.perf_counter() - began
        qemu.kill()
    return seconds


def creates(cluster, runs, pool, accelerator):
    """One at a time, on a node at rest. Bare QEMU is timed between them."""
    cluster.set_pool(pool, pool)
    found = {}
    for _ in range(runs + 1):
        until(lambda: len(cluster.processes("qemu-system")) == cluster.spares() == pool, 120, 0.25)
        qemu, began = bare_qemu(accelerator), time.perf_counter()
        sandbox = Sandbox.create()
        create = time.perf_counter() - began
        first = timed(sandbox.commands.run, "true")
        events = cluster.events({"id": sandbox.sandbox_id})
        assert ("warm pool" in events[-1]["message"]) == bool(pool), events
        placing, starting = (
            (later - earlier).total_seconds()
            for earlier, later in pairwise(datetime.fromisoformat(it["at"]) for it in events)
        )
        parts = {
            "until it is bound": placing,
            "until its node reports": starting,
            "SDK, admission and answer": create - placing - starting,
        }
        for name, seconds in {"bare QEMU": qemu, "create": create, **parts, "first command": first}.items():
            found.setdefault(name, []).append(seconds)
        cluster.delete({"id": sandbox.sandbox_id})
    print(f"With a pool of {pool}:")
    for name, seconds in found.items():
        found[name] = Spread.of(seconds[1:])  # The first loads the SDK's modules.
        print(f"  {name:28}{found[name]}", flush=True)
    return found["create"], found["bare QEMU"]


def memory_of(cluster, sandboxes):
    return statistics.median(cluster.qemu(it).memory_full_info().pss for it in sandboxes) / 2**20


def idle_memory(cluster):
    """Of some from the pool, which have run their rehearsal, and of plain clones."""
    for pool in (IDLERS, 0):
        cluster.set_pool(pool, pool)
        until(lambda pool=pool: cluster.spares() == pool, 120, 0.25)
        sandboxes = [cluster.create() for _ in range(IDLERS)]
        cluster.set_pool(0, 0)
        time.sleep(REST_SECONDS)
        yield memory_of(cluster, sandboxes)
        cluster.delete_all()


def crowd(cluster, count):
    cluster.set_pool(2, 8)
    with ThreadPoolExecutor(count // 2) as together:
        began = time.perf_counter()
        sandboxes = list(together.map(lambda _: cluster.create(), range(count // 2)))
        print(f"{len(sandboxes)} requested together all ran after {time.perf_counter() - began:.1f} s")
        sandboxes += [cluster.create() for _ in range(count - len(sandboxes))]
        answers = list(together.map(lambda it: cluster.shell(it, "hostname") == it["name"], sandboxes))
    judge("Sandboxes that answer at once", sum(answers), at_least=count)
    until(lambda: cluster.spares() == 2, 300, 1)  # Demand has died down.
    qemus, everything = (
        cluster.processes("qemu-system"),
        [psutil.Process(cluster.process.pid), *cluster.processes()],
    )
    before = cpu_seconds(qemus), cpu_seconds(everything)
    time.sleep(IDLE_SECONDS)
    own, whole = (
        (cpu_seconds(it) - earlier) / IDLE_SECONDS
        for it, earlier in zip((qemus, everything), before, strict=True)
    )
    print(f"Idle, their VMs use {own:.2f} of a core, and {memory_of(cluster, sandboxes[::10]):.0f} MiB each")
    judge("Cores that they use, with the node and the control plane", whole, at_most=0.5)
    cluster.delete_all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--crowd", type=int, default=100)
    args = parser.parse_args()
    room = ("--node-memory=16Gi", "--node-disk=500Gi")
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "home"), *room) as cluster:
        use_sdk(cluster)
        node = cluster.call("GET", "nodes/node-1/")
        print(f"{node['hypervisor']} with {node['accelerator']}, {node['capacity']['cpu']} CPUs")
        warm, qemu = creates(cluster, args.runs, 2, node["accelerator"])
        cold, _ = creates(cluster, args.runs, 0, node["accelerator"])
        (state := Path(folder, "bare")).mkdir()
        os.environ["CUBEWEB_TOKEN"], sandbox = cluster.token, cluster.create()
        floors = json.loads(
            bare_node.run_module("benchmarks.baselines", cluster, state, str(args.runs), sandbox["id"])
        )
        cluster.delete(sandbox)
        booted = floors.pop("cold memory") / 2**20
        floors = {name: Spread.of(seconds) for name, seconds in floors.items()}
        print("On a node alone:", *(f"  {name:28}{it}" for name, it in floors.items()), sep="\n")
        judge("A create from the pool over bare QEMU, medians", warm.median / qemu.median, at_most=2)
        judge("Its p95 over bare QEMU's median", warm.p95 / qemu.median, at_most=4)
        judge("A create with no pool over libvirt's start", cold.median / floors["libvirt"].median, at_most=3)
        judge(
            "`true` through the API over the channel",
            floors["true through the API"].median / floors["true"].median,
            at_most=1.3,
        )
        pooled, plain = idle_memory(cluster)
        print(f"Idle PSS in MiB: {pooled:.0f} from the pool, {plain:.0f} plain, {booted:.0f} booted cold")
        judge("An idle sandbox's memory over a cold-booted one's", max(pooled, plain) / booted, at_most=0.5)
        if args.crowd:
            crowd(cluster, args.crowd)


if __name__ == "__main__":
    main()
