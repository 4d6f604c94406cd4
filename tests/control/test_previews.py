"""A preview says what then happens."""

from datetime import timedelta
from random import Random

import pytest
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.errors import Refusal, parse
from apps.deployments.actions import replicas, stateful_sets
from apps.deployments.actions.requests import create_deployment
from apps.nodes import health
from apps.nodes.actions import drain_node, mark_silent_nodes
from apps.nodes.models import Node, Taint
from apps.sandboxes.actions.deadlines import enforce_deadlines
from apps.sandboxes.models import Sandbox
from apps.scheduling import what_if
from apps.scheduling.actions.drains import advance_drains
from apps.scheduling.actions.evictions import enforce_taints
from apps.scheduling.actions.policies import save_budget
from apps.scheduling.models import DisruptionBudget
from apps.scheduling.view import ClusterView
from cubespec import placement
from cubespec.deployments import NewDeployment
from cubespec.requests import NewSandbox
from tests.support.fakes import (
    change_node,
    fake_node,
    fresh,
    priority_class,
    report,
    set_quota,
    submit,
    vacate,
    volume,
    where,
)
from tests.support.html import fields_of, parsed

SEEDS = [*range(12), *(pytest.param(it, marks=pytest.mark.long) for it in range(12, 200))]
FOR_EVER = [{"key": health.UNREACHABLE, "operator": "Exists", "effect": "NoExecute"}]


class World:
    """Nodes do what they are asked in a random order, with a scheduler's pass after each step."""

    def __init__(self, seed, schedule):
        self.rng, self._schedule = Random(seed), schedule
        priority_class("high", 10)
        fake_node("n1", cpu=12)
        for number in range(self.rng.randint(2, 7)):
            self._submit(f"s{number}")
        if self.rng.random() < 0.4:
            sandbox = {"labels": {"app": "web"}, "requests": {"cpu": 1}}
            create_deployment(CLUSTER, parse(NewDeployment, {"name": "web", "sandbox": sandbox}))
        self.settle()
        for name in ("n2", "n3"):
            fake_node(name, cpu=self.rng.randint(1, 5))
        change_node(Node.objects.get(name="n1"), cordoned=True)
        for number in range(self.rng.randint(0, 3)):
            submit(f"o{number}", cpu=1, on_eviction=self.rng.choice(["Pause", "Terminate"]))
        self.settle()
        Sandbox.objects.filter(state="Pending").delete()
        change_node(Node.objects.get(name="n1"), cordoned=False)
        if self.rng.random() < 0.6:
            selector = self.rng.choice([{}, {"matchLabels": {"app": "db"}}])
            budget = {"selector": selector, "max_unavailable": self.rng.randint(0, 2)}
            save_budget(CLUSTER, DisruptionBudget(project=CLUSTER.project(), name="b", **budget))

    def _submit(self, name):
        choice, fields = self.rng.choice, {}
        for chance, more in (
            (0.3, {"priority_class": "high"}),
            (0.2, {"on_eviction": "Terminate"}),
            (0.3, {"restart_policy": "Always", "command": ["serve"]}),
            (0.1, {"tolerations": FOR_EVER}),
            (0.2, {"annotations": {"unready": "yes"}}),
            (0.1, {"mounts": [{"path": "/data", "volume": volume(f"{name}-data").name}]}),
        ):
            fields |= more if self.rng.random() < chance else {}
        submit(name, cpu=choice([1, 1, 2]), labels={"app": choice(["db", "db", "other"])}, **fields)

    def settle(self):
        def leaving():
            return Sandbox.objects.filter(state__in=("Pausing", "Terminating"), node__ready=True)

        while True:
            advance_drains(ClusterView())
            enforce_taints()
            replicas.sweep()
            self._schedule()
            if left := sorted(leaving(), key=lambda it: (it.reason == "Drained", self.rng.random())):
                for sandbox in left:
                    vacate(sandbox)
                    if sandbox.reason == "Drained":
                        self._schedule()
                replicas.sweep()
                self._schedule()
            if not (starting := list(Sandbox.objects.filter(state="Starting"))) and not left:
                return
            for sandbox in starting:
                report(sandbox, "running", ready="unready" not in sandbox.annotations)


def standing():
    return {it.pk: (it.state, it.node_id, it.generation) for it in Sandbox.objects.all()}


def assert_came_true(moves, before):
    last = {it.sandbox.id: it for it in moves}
    is_certain = all(it.equal_nodes < 2 for it in moves)
    for key, move in last.items():
        now = Sandbox.objects.get(pk=key)
        if move.fate == "Stays":
            assert standing()[key] == before[key], move
        elif move.fate in ("Terminated", "Lost"):
            assert (now.state, now.reason == "NodeLost") == ("Failed", move.fate == "Lost"), move
        elif move.fate == "Replaced":
            assert now.state in ("Failed", "Deleted"), move
            now = Sandbox.objects.get(owner=now.owner, state__in=("Pending", "Running"))
        else:
            assert now.restarts == (move.fate == "Restarts"), move
            assert now.state in ("Running", "Pending"), move
        if is_certain and move.fate in ("Resumes", "Restarts", "Replaced"):
            assert where(now) == (("Running", move.destination) if move.destination else ("Pending", None)), (
                move
            )
    if is_certain:
        others = {key: it for key, it in standing().items() if key in before.keys() - last.keys()}
        assert others.items() <= before.items()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_drain_goes_as_previewed(schedule, seed):
    world, force = World(seed, schedule), seed % 3 == 0
    before, moves = standing(), what_if.if_drained(CLUSTER, "n1", force=force).moves
    drain_node(CLUSTER, Node.objects.get(name="n1"), force=force)
    world.settle()
    assert moves
    assert_came_true(moves, before)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_loss_goes_as_previewed(schedule, seed):
    world = World(seed, schedule)
    before, moves = standing(), what_if.if_lost(CLUSTER, "n1").moves
    Node.objects.filter(name="n1").update(heartbeat_due_at=timezone.now())
    mark_silent_nodes()
    Taint.objects.update(added_at=timezone.now() - timedelta(hours=1))
    world.settle()
    enforce_deadlines()
    assert moves
    assert_came_true(moves, before)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_taint_goes_as_previewed(schedule, seed):
    World(seed, schedule)
    taint = {"key": health.UNREACHABLE if seed % 2 else "repair", "effect": "NoExecute"}
    previewed = what_if.if_tainted(CLUSTER, "n1", [placement.Taint(**taint)]).evictions
    change_node(Node.objects.get(name="n1"), taints=[taint])
    for seconds in (0, 400):
        Taint.objects.update(added_at=timezone.now() - timedelta(seconds=seconds))
        enforce_taints()
        due = [it for it in previewed if it.after_seconds <= seconds]
        leaving = dict(Sandbox.objects.exclude(state="Running").values_list("pk", "state"))
        assert {it.sandbox.id: "Pausing" if it.fate == "Resumes" else "Terminating" for it in due} == leaving


@pytest.mark.parametrize("seed", SEEDS)
def test_a_placement_goes_as_previewed(schedule, seed):
    rng = World(seed, schedule).rng
    set_quota(cpu=rng.choice([8, 100]))
    asked = {"requests": {"cpu": rng.choice([1, 3, 10])}, "priority_class": rng.choice(["high", None])}
    said = what_if.if_placed(CLUSTER, parse(NewSandbox, asked))
    if said["refusal"]:
        with pytest.raises(Refusal, match=said["refusal"]):
            submit(**asked)
        return
    sandbox = submit(**asked)
    schedule()
    best = {it["node"] for it in said["leaders"][: said["equalNodes"]]}
    assert where(sandbox) in ([("Starting", it) for it in best] or [("Pending", None)])
    assert fresh(sandbox).nominated_node == (said["nominated"] or "")
    assert {it["key"] for it in said["victims"]} == {
        it.pk for it in Sandbox.objects.filter(reason="Preempted")
    }


def table(browser, path):
    rows = parsed(browser.get(path).text).select("tbody tr")
    return {it.th.contents[0]: it.select_one(".badge").text for it in rows}


def test_the_console_says_who_ends(browser, running):
    fake_node("n1")
    running("kept"), running("ended", on_eviction="Terminate")
    fake_node("n2")
    assert table(browser, "/nodes/n1/drain/") == {"kept": "Moves to n2", "ended": "Is terminated"}
    assert set(table(browser, "/what-if/node/?node=n1&event=lost").values()) == {"Is lost"}


def test_the_room_is_held_for_the_one_that_was_to_move(running, schedule):
    node = fake_node("n1")
    slow, quick = running("slow", cpu=1), running("quick", cpu=1)
    fake_node("n2", cpu=1)
    drain_node(CLUSTER, node)
    advance_drains(ClusterView())
    for sandbox in (quick, slow):
        vacate(sandbox)
        schedule()
    assert (where(slow), where(quick)) == (("Starting", "n2"), ("Pending", None))


@pytest.mark.parametrize("ends_first", [False, True])
@pytest.mark.parametrize("kind", ["deployments", "stateful-sets"])
def test_a_replacement_goes_to_the_node_that_was_planned(api, running, schedule, kind, ends_first):
    """It is queued before the paused one, while the larger node still has the better score."""

    def control():
        for _ in range(2):
            replicas.sweep(), stateful_sets.sweep()
        schedule()

    node = fake_node("n1")
    paused = running("paused", cpu=3)
    sandbox = {"labels": {"app": "web"}, "requests": {"cpu": 1}, "on_eviction": "Terminate"}
    assert api.post(f"/api/v1/{kind}/", {"name": "web", "sandbox": sandbox}).status_code == 201
    control()
    report(replica := Sandbox.objects.exclude(owner="").get(), "running", ready=True)
    fake_node("large", cpu=5), fake_node("small", cpu=3)
    assert [it.destination for it in what_if.if_drained(CLUSTER, "n1").moves] == ["large", "small"]
    drain_node(CLUSTER, node)
    advance_drains(ClusterView())
    if not ends_first:
        control()
    vacate(replica)
    control()
    assert where(Sandbox.objects.exclude(pk__in=[paused.pk, replica.pk]).get()) == ("Starting", "small")
    assert list(Sandbox.objects.exclude(nominated_node="")) == [paused]


def test_what_holds_a_drain_is_told_once_and_everywhere(browser, running):
    node = fake_node("n1")
    held, tied = running("held"), running("tied", mounts=[{"path": "/d", "volume": volume("data").name}])
    save_budget(
        CLUSTER, DisruptionBudget(project=CLUSTER.project(), name="all", selector={}, max_unavailable=0)
    )
    drain_node(CLUSTER, node)
    for _ in range(2):
        advance_drains(ClusterView())
    assert [it.events.filter(reason="DrainBlocked").count() for it in (held, tied)] == [1, 1]
    for path, part in (("/", "#attention"), ("/nodes/n1/", "#capacity"), ("/events/", "#results")):
        text = parsed(browser.get(path).text).select_one(part).text
        assert "disruption budget all" in text
        assert "volume data" in text
    change_node(node, cordoned=False)
    assert "disruption budget" not in parsed(browser.get("/nodes/n1/").text).select_one("#capacity").text


def test_a_new_sandbox_is_promised_no_more_than_is_known(browser):
    fake_node("n1"), fake_node("n2")
    blank = fields_of(browser.get("/sandboxes/new/").text)

    def verdict(**typed):
        found = parsed(browser.post("/sandboxes/new/preview/", blank | typed).text).select_one(".verdict")
        return found["class"][1], found.strong.text.strip()

    assert verdict() == ("good", "It would run on one of 2 equal nodes")
    secret = {f"env_from.{it}": "" for it in ("key", "name", "optional")}
    assert verdict(**secret, **{"env_from.kind": "secret", "env_from.source": "absent"})[0] == "waiting"
    set_quota(sandboxes=0)
    assert verdict() == ("bad", "It would be refused")


def test_the_overview_compares_like_with_like(browser, running):
    fake_node("n1", cpu=4), fake_node("n2", cpu=4)
    running(cpu=3, node_name="n1"), running(cpu=2, node_name="n2")
    Node.objects.filter(name="n1").update(ready=False)
    assert parsed(browser.get("/").text).select_one(".tile p").text == "2 / 4"
