"""What a scheduling decision costs, and how that grows with the number of workloads placed.

Run from the project's root: python -m benchmarks.engine
Two clusters take turns within one run, so that their ratio holds also on a busy machine.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random

from apps.scheduling.engine import Cluster, Node, Outcome, Workload, check, decide
from cubespec.labels import HOSTNAME, ZONE
from cubespec.placement import (
    Affinity,
    LabelSelector,
    PodAffinity,
    PodAffinityTerm,
    Taint,
    TopologySpreadConstraint,
)

MI = 2**20
REPLICAS = 100
Timings = dict[str, list[float]]


def fake_node(number: int, rng: Random) -> Node:
    name = f"node-{number}"
    return Node(
        name,
        labels={HOSTNAME: name, ZONE: f"zone-{number % 10}"},
        taints=(Taint(key="gpu", effect="NoSchedule"),) if number % 50 == 0 else (),
        allocatable={"cpu": rng.choice([32, 48, 64]) * 1000, "memory": 128 * 1024 * MI, "pods": 110},
        architecture="amd64",
        accelerator="kvm",
        templates={"base": 400 * MI} if number % 3 else {},
        max_starting=8,
        max_vm_memory=256 * 1024 * MI,
    )


def fake_workload(key: str, group: int, rng: Random) -> Workload:
    """Of every four groups, two have no rules, one is anti-affine and one spreads over zones."""
    labels = {"app": f"app-{group}"}
    affinity, spread = None, None
    if group % 4 == 2:
        term = PodAffinityTerm(topology_key=HOSTNAME, label_selector=LabelSelector(match_labels=labels))
        affinity = Affinity(pod_anti_affinity=PodAffinity(required=(term,)))
    if group % 4 == 3:
        spread = TopologySpreadConstraint(
            max_skew=1,
            topology_key=ZONE,
            when_unsatisfiable="DoNotSchedule",
            label_selector=LabelSelector(match_labels=labels),
        )
    return Workload(
        key,
        key,
        labels=labels,
        requests={"cpu": rng.choice([100, 250, 500, 1000]), "memory": rng.choice([128, 512, 2048]) * MI},
        vm_memory=2048 * MI,
        template="base",
        architecture="amd64",
        affinity=affinity,
        spread=(spread,) if spread else (),
    )


def build(nodes: int, placed: int) -> Cluster:
    rng = Random(0)
    workloads: list[Workload] = []
    for group in range(placed // REPLICAS):
        model = fake_workload("", group, rng)
        keys = range(group * REPLICAS, (group + 1) * REPLICAS)
        workloads += [replace(model, key=f"w{key}", node=f"node-{key % nodes}") for key in keys]
    began = time.perf_counter()
    cluster = Cluster((fake_node(number, rng) for number in range(nodes)), workloads)
    loaded = time.perf_counter()
    decide(cluster, fake_workload("first", 0, rng))
    first = time.perf_counter() - loaded
    print(f"{nodes:,} nodes, {placed:,} workloads: load {loaded - began:.2f} s, first decision {first:.2f} s")
    return cluster


def measure(cluster: Cluster, round_number: int, timings: Timings) -> None:
    rng = Random(round_number)

    def timed(name: str, action: Callable[[], object]) -> None:
        began = time.perf_counter()
        action()
        timings.setdefault(name, []).append(time.perf_counter() - began)

    def expect(outcome: Outcome, workload: Workload, explain: bool = False) -> None:
        if decide(cluster, workload, rng=rng, explain=explain).outcome is not outcome:
            raise RuntimeError(f"the benchmark expected {workload.key} to be {outcome}")

    plain = fake_workload("plain", 0, rng)
    timed("decide", partial(expect, Outcome.PLACED, plain))
    timed("decide and explain", partial(expect, Outcome.PLACED, plain, explain=True))
    for name, kind in ("anti-affinity", 2), ("zone spread", 3):
        workload = fake_workload(name, 4 * rng.randrange(10) + kind, rng)
        timed(f"decide, {name}", partial(expect, Outcome.PLACED, workload))
    timed("check one node", partial(check, cluster, plain, "node-1"))
    timed("bind", partial(cluster.bind, plain, "node-1"))
    timed("remove", partial(cluster.remove_workload, plain.key))
    if round_number % 20 == 0:
        huge = replace(plain, requests={"cpu": 100_000})
        timed("no room, with suggestions", partial(expect, Outcome.UNSCHEDULABLE, huge, explain=True))
        urgent = replace(plain, requests={"cpu": 64_000}, priority=10)
        timed("preempt a whole node", partial(expect, Outcome.PREEMPT, urgent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--placed", type=int, default=150_000, help="compared with a tenth of it")
    parser.add_argument("--rounds", type=int, default=500)
    args = parser.parse_args()

    sizes = args.placed // 10, args.placed
    runs: list[tuple[Cluster, Timings]] = [(build(args.nodes, size), {}) for size in sizes]
    for round_number in range(args.rounds):
        for cluster, timings in runs:
            measure(cluster, round_number, timings)

    print(f"\n{'ms, median (p95)':28}{sizes[0]:>11,} placed{sizes[1]:>11,} placed{'ratio':>8}")
    for name in runs[0][1]:
        samples = [sorted(timings[name]) for _, timings in runs]
        medians = [statistics.median(each) for each in samples]
        cells = [
            f"{median * 1e3:.3f} ({each[len(each) * 95 // 100] * 1e3:.3f})"
            for median, each in zip(medians, samples, strict=True)
        ]
        print(f"{name:28}{cells[0]:>18}{cells[1]:>18}{medians[1] / medians[0]:>8.2f}")


if __name__ == "__main__":
    main()
