"""Seeded random work against one long-lived scheduler, with its rules checked after every step."""

import random

import pytest

from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from apps.scheduling import engine
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from apps.scheduling.workloads import as_workload
from tests.control.conftest import settle
from tests.control.test_queue import apart_from
from tests.support.fakes import (
    change_node,
    delete,
    fake_node,
    heartbeat,
    priority_class,
    report,
    save,
    submit,
)

REPORTS = {"Starting": ["running"] * 4 + ["refused"], "Running": ["exited"], "Terminating": ["stopped"]}


def take_a_step(rng, nodes):
    roll, alive = rng.random(), list(Sandbox.objects.filter(state__in=("Pending", *HOLDING_ROOM)))
    if roll < 0.35 or not alive:
        solitary = {"labels": {"app": "solo"}, "affinity": apart_from("solo")} if rng.random() < 0.3 else {}
        submit(cpu=rng.choice([1, 1, 2, 3]), priority_class=f"p{rng.randrange(3)}", **solitary)
    elif roll < 0.42:
        delete(rng.choice(alive))
    elif roll < 0.47:
        change_node(rng.choice(nodes), cordoned=rng.random() < 0.3)
    elif roll < 0.52:
        heartbeat(rng.choice(nodes), ready=rng.random() < 0.7)
    elif (pausing := [it for it in alive if it.state == "Pausing"]) and roll < 0.75:
        sandbox = rng.choice(pausing)
        if sandbox.is_saved:
            report(sandbox, "stopped")
        elif rng.random() < 0.8:
            save(sandbox)
        else:
            report(sandbox, "pause-failed", pause=sandbox.pauses)
    elif placed := [it for it in alive if it.state in REPORTS]:
        sandbox = rng.choice(placed)
        report(sandbox, rng.choice(REPORTS[sandbox.state]))


@pytest.mark.parametrize("seed", range(4))
def test_no_history_oversells_a_node_or_leaves_the_view_behind(seed):
    rng, view = random.Random(seed), ClusterView()
    scheduler = Scheduler(view, pass_size=3, seed=seed)
    nodes = [fake_node(f"n{number}", cpu=3, max_starts=2) for number in range(3)]
    for number in range(3):
        priority_class(f"p{number}", number)
    for _ in range(100):
        take_a_step(rng, nodes)
        if rng.random() < 0.6:
            scheduler.run_pass()
        for node in Node.objects.all():
            held = list(node.sandboxes.filter(state__in=HOLDING_ROOM))
            assert sum(it.requests["cpu"] for it in held) <= 3000
            assert sum(it.labels == {"app": "solo"} for it in held) <= 1

    settle(scheduler)
    rebuilt = ClusterView()
    rebuilt.refresh()
    assert view.cluster.census.workloads == rebuilt.cluster.census.workloads
    for waiting in Sandbox.objects.filter(state="Pending"):
        assert waiting.reason
        assert engine.decide(rebuilt.cluster, as_workload(waiting)).outcome not in ("placed", "preempt")
    assert Sandbox.objects.filter(events__reason="Preempted").exists()
