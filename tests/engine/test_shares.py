"""Shares, as properties of seeded clusters whose victims come back to the queue."""

from dataclasses import replace
from random import Random

import pytest

from apps.scheduling import engine
from apps.scheduling.engine.model import as_waiting
from apps.scheduling.engine.whatif import settle
from tests.support import fairness

GIB = 1 << 30


def amounts(size):
    return {"cpu": 1000 * size[0], "memory": GIB * size[1]}


class World:
    def __init__(self, nodes, shares, seed=0):
        self.nodes, self.guarantees = nodes, {name: own for name, (own, _) in shares.items()}
        self.cluster = engine.Cluster(
            engine.Node(name, allocatable=amounts(it)) for name, it in nodes.items()
        )
        self.cluster.set_shares(
            {
                name: engine.Share(tuple(amounts(own).values()), weight)
                for name, (own, weight) in shares.items()
            }
        )
        self.queue, self.clock, self.rng = [], 0, Random(seed)

    def add(self, project, size=(1, 1), count=1, **fields):
        for _ in range(count):
            self.clock += 1
            name = f"w{self.clock}"
            self.queue.append(
                engine.Workload(name, name, project, requests=amounts(size), arrived=self.clock, **fields)
            )

    def works(self):
        return [
            fairness.Work(
                it.key, it.namespace, (it.requests["cpu"] // 1000, it.requests["memory"] // GIB), it.node
            )
            for it in (*self.cluster.census.workloads.values(), *self.queue)
        ]

    def _step(self):
        for waiting in sorted(
            self.queue,
            key=lambda it: (engine.turn(self.cluster, it.namespace, it.priority, it.requests), it.arrived),
        ):
            decision, before = engine.decide(self.cluster, waiting, rng=self.rng), self.works()
            if node := decision.node or decision.nominated:
                settle(self.cluster, waiting, decision)
                self.clock += 1
                self.cluster.set_workload(replace(waiting, node=node, start_time=self.clock))
                self.queue = [*(it for it in self.queue if it != waiting), *map(as_waiting, decision.victims)]
                for project in {it.namespace for it in decision.victims} - {waiting.namespace}:
                    had, has = (fairness.used_by(it, project) for it in (before, self.works()))
                    assert fairness.keeps_its_guarantee(self.guarantees.get(project, (0, 0)), had, has)
                return True
        return False

    def come_to_rest(self):
        seen = set()
        while self._step():
            state = frozenset(self.works())
            assert state not in seen, "they evict each other in a circle"
            seen.add(state)
        return self

    def cpus(self, *projects):
        return tuple(fairness.used_by(self.works(), it)[0] for it in projects)


@pytest.mark.parametrize("seed", range(150))
def test_guarantees_hold_no_room_idles_and_evictions_end(seed):
    rng = Random(seed)
    nodes, projects, shares = fairness.random_world(rng)
    world = World(nodes, shares, seed)
    for _ in range(8):
        world.add(
            rng.choice(projects),
            fairness.random_size(rng),
            rng.randint(1, 5),
            priority=rng.choice([0, 0, 0, 5]),
        )
        if placed := rng.random() < 0.4 and list(world.cluster.census.workloads):
            world.cluster.remove_workload(rng.choice(placed))
        assert not list(fairness.violations(nodes, world.guarantees, world.come_to_rest().works()))


def test_the_check_finds_a_guarantee_that_is_denied():
    world = World({"n": (2, 8)}, {"owner": ((1, 0), 1)})
    world.add("other", count=2)
    world.come_to_rest().add("owner")
    assert "denied its guarantee" in next(fairness.violations(world.nodes, world.guarantees, world.works()))


def test_idle_room_is_divided_by_weight_whoever_came_first():
    world = World({"n": (16, 64)}, {"a": ((2, 0), 3), "b": ((2, 0), 1)})
    world.add("b", count=20)
    assert world.come_to_rest().cpus("a", "b") == (0, 16)
    world.add("a", count=20)
    assert world.come_to_rest().cpus("a", "b") == (2 + 9, 2 + 3)


def test_borrowers_are_compared_by_their_dominant_resource():
    world = World({"n": (9, 18)}, {"a": ((0, 0), 1)})
    world.add("a", (1, 4), count=9)
    world.add("b", (3, 1), count=9)
    assert world.come_to_rest().cpus("a", "b") == (3, 6)


def test_a_guarantee_goes_before_priority_and_priority_before_fairness():
    world = World({"n": (6, 64)}, {"owner": ((2, 0), 1)})
    world.add("owner", count=6)
    world.come_to_rest().add("urgent", count=6, priority=100)
    assert world.come_to_rest().cpus("owner", "urgent") == (2, 4)


def test_fairness_alone_ends_nothing_that_cannot_be_paused():
    world = World({"n": (4, 64)}, {"owner": ((1, 0), 1)})
    world.add("web", count=4, is_pausable=False)
    world.come_to_rest().add("owner", count=4)
    assert world.come_to_rest().cpus("owner", "web") == (1, 3)
