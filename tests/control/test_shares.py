"""Shares, time slices and moves in the live queue."""

from collections import Counter
from datetime import timedelta
from random import Random

import pytest
from django.db.models import F

from apps.accounts.actors import CLUSTER
from apps.accounts.models import Project
from apps.nodes.actions import note_occupancy_changed
from apps.nodes.models import Node
from apps.sandboxes.models import Quota, Sandbox
from apps.scheduling.models import ShareSample
from apps.scheduling.passes import Scheduler
from apps.scheduling.shares import sample_shares
from apps.scheduling.view import ClusterView
from cubespec.export import as_manifest
from tests.support import fairness
from tests.support.fakes import (
    delete,
    fake_node,
    fresh,
    priority_class,
    reasons,
    start_all,
    submit,
    vacate,
    where,
)
from tests.support.jobs import come_to_rest
from tests.support.manifests import apply, manifest, refusal, send


@pytest.fixture
def rest(schedule):
    return lambda: come_to_rest(schedule)


@pytest.fixture
def share(api):
    def give(project, **settings):
        Project.objects.get_or_create(name=project)
        answer = api.post("/api/v1/shares/", {"project": project, **settings})
        assert answer.status_code == 201, answer.text

    return give


def several(project, count, cpu=1, **fields):
    Project.objects.get_or_create(name=project)
    return [submit(cpu=cpu, project=project, **fields) for _ in range(count)]


def running():
    return Counter(Sandbox.objects.filter(state="Running").values_list("project__name", flat=True))


def test_an_owner_gets_its_guarantee_with_all_pauses_at_once_even_from_a_higher_priority(
    share, rest, schedule
):
    priority_class("high", 10)
    fake_node("n1", cpu=8)
    share("research", cpu=2), share("product", cpu=6)
    borrowers = several("research", 8, priority_class="high")
    rest()
    several("product", 7)
    schedule()
    assert Sandbox.objects.filter(state="Pausing", reason="Reclaimed").count() == 6
    rest()
    assert running() == {"research": 2, "product": 6}
    assert sum(fresh(it).pauses for it in borrowers) == 6


def test_a_wait_says_by_how_much_and_how_many_are_ahead(share, rest, scheduler):
    fake_node("n1", cpu=8)
    share("research", cpu=2)
    queued = several("research", 23)
    rest()
    assert fresh(queued[-1]).message.startswith(
        "It waits because research is over its share by 6 CPU; 14 are ahead of it. 0/1 nodes"
    )
    delete(queued[0])
    rest()
    for _ in range(3):
        scheduler.run_pass(reviews=True)
    assert "; 13 are ahead of it" in fresh(queued[-1]).message
    assert "; none is ahead of it" in fresh(queued[9]).message


@pytest.fixture
def two_waiting(share, rest):
    fake_node("n1", cpu=2)
    share("research", cpu=1)
    several("research", 2)
    rest()
    (first,), (second,) = several("research", 1), several("research", 1, cpu=2)
    rest()
    assert "; 1 is ahead of it" in fresh(second).message
    return first, second


def test_two_schedulers_agree_on_a_position_when_the_one_ahead_is_gone(two_waiting, scheduler):
    first, second = two_waiting
    delete(first)
    (other := Scheduler(ClusterView())).run_pass()
    told = fresh(second)
    assert "; none is ahead of it" in told.message
    for each in (scheduler, other):
        each.run_pass()
        assert (fresh(second).message, fresh(second).version) == (told.message, told.version)


def test_a_sweep_stops_counting_a_sandbox_that_was_deleted_while_it_waited(two_waiting, scheduler):
    delete(two_waiting[0])
    scheduler.run_pass(reviews=True)
    (third,) = several("research", 1, cpu=2)
    scheduler.run_pass()
    assert "; 1 is ahead of it" in fresh(third).message


def test_room_that_frees_goes_to_the_project_that_has_least_for_its_weight(share, rest):
    share("a", weight=3), share("b")
    several("b", 20), several("a", 20)
    rest()
    fake_node("n1", cpu=8)
    rest()
    assert (running(), Sandbox.objects.filter(pauses__gt=0).count()) == ({"a": 6, "b": 2}, 0)


def test_a_long_queue_does_not_hide_a_later_project(share, scheduler):
    scheduler._pass_size = 4
    fake_node("n1", cpu=2)
    share("a")
    several("a", 12), several("b", 1)
    scheduler.run_pass()
    start_all()
    assert running() == {"a": 1, "b": 1}


def test_a_new_share_takes_effect_on_those_that_wait_and_none_leaves_all_as_it_was(api, share, rest):
    fake_node("n1", cpu=2)
    several("a", 2), several("b", 2)
    rest()
    assert running() == {"a": 2}
    assert Sandbox.objects.filter(message__startswith="0/1 nodes").count() == 2
    share("b", cpu=2)
    rest()
    assert running() == {"b": 2}
    standing = api.get("/api/v1/shares/").json()["results"][0]
    assert (standing["used"]["cpu"], standing["borrowed"]["cpu"]) == ("2", "0")
    sample_shares()
    assert set(ShareSample.objects.values_list("project__name", "cpu", "guaranteed_cpu")) == {
        ("a", 0, 0),
        ("b", 2000, 2000),
    }


@pytest.mark.parametrize("seed", range(12))
def test_the_live_queue_keeps_the_promises_of_the_engine(share, rest, schedule, seed):
    priority_class("high", 5)
    nodes, projects, shares = fairness.random_world(rng := Random(seed))
    for name, (cpu, memory) in nodes.items():
        fake_node(name, cpu=cpu, memory=f"{memory}Gi", max_starts=2)
    for name, ((cpu, memory), weight) in shares.items():
        share(name, cpu=cpu, memory=f"{memory}Gi", weight=weight)
    for _ in range(5):
        for _ in range(2):  # The second arrives while victims of the first are still leaving.
            cpu, memory = fairness.random_size(rng)
            fields = {
                "requests": {"cpu": cpu, "memory": f"{memory}Gi"},
                "priority_class": rng.choice([None, None, "high"]),
            }
            several(rng.choice(projects), rng.randint(1, 3), cpu=None, **fields)
            schedule()
        if rng.random() < 0.5:
            delete(rng.choice(Sandbox.objects.exclude(state="Deleted").order_by("created_at")))
        rest()
        works = [
            fairness.Work(
                it.name,
                it.project.name,
                (it.cpu_request // 1000, it.memory_request >> 30),
                it.node and it.node.name,
            )
            for it in Sandbox.objects.exclude(state="Deleted")
        ]
        assert not list(fairness.violations(nodes, {name: it[0] for name, it in shares.items()}, works))


def run_for(scheduler, seconds):
    Sandbox.objects.filter(state="Running").update(
        started_at=F("started_at") - timedelta(seconds=seconds), version=F("version") + 1
    )
    note_occupancy_changed(Node.objects.values_list("pk", flat=True))
    scheduler._view.cluster.now = 0


def test_equals_take_turns_in_order_once_their_slice_has_ended(share, rest, scheduler):
    fake_node("n1", cpu=1)
    share("lab", time_slice="10m")
    queued, turns = several("lab", 3), []
    rest()
    run_for(scheduler, 590)
    for _ in range(5):
        rest()
        turns += [number for number, it in enumerate(queued) if fresh(it).state == "Running"]
        run_for(scheduler, 601)
    assert turns == [0, 1, 2, 0, 1]
    assert "TimeSliceEnded" in reasons(queued[0])


def test_a_slice_is_ten_times_as_long_as_a_pause_and_a_resume(share, rest, scheduler):
    fake_node("n1", cpu=1)
    share("lab", time_slice="10s")
    first, _ = several("lab", 2)
    Sandbox.objects.update(switch_seconds=30)
    rest()
    for seconds, state in ((290, "Running"), (20, "Pending")):
        run_for(scheduler, seconds)
        rest()
        assert fresh(first).state == state
    assert 0 < fresh(first).switch_seconds < 30


@pytest.fixture
def scattered(api, rest):
    """Two nodes that each have half of the room that a large sandbox needs."""
    fake_node("n1"), fake_node("n2")
    apply(api, manifest("SchedulerProfile", "mover", {"maxMovedBytes": "1Gi"}))
    small = [submit(cpu=2, labels={"app": "small"}) for _ in range(2)]
    rest()
    assert {where(it)[1] for it in small} == {"n1", "n2"}
    return small


def test_a_profile_makes_room_by_a_move_whose_destination_is_held(scattered, rest, schedule):
    waits, large = submit(cpu=4), submit(cpu=4, scheduler_name="mover")
    schedule()
    moved = Sandbox.objects.get(state="Pausing", reason="Moved")
    latecomer = submit(cpu=2)
    schedule()
    vacate(moved)
    rest()
    assert where(large) == ("Running", moved.node.name)
    assert where(scattered[0]) == where(scattered[1]) == ("Running", moved.nominated_node)
    assert fresh(latecomer).state == fresh(waits).state == "Pending"


@pytest.mark.parametrize("obstacle", ["bytes", "budget", "taint", "terminate"])
def test_nothing_is_moved_past_a_limit_or_to_where_it_would_not_fit(api, scattered, rest, obstacle):
    if obstacle == "bytes":
        apply(api, manifest("SchedulerProfile", "mover", {"maxMovedBytes": "100Mi"}))
    elif obstacle == "budget":
        apply(
            api,
            manifest(
                "PodDisruptionBudget", "b", {"minAvailable": 2, "selector": {"matchLabels": {"app": "small"}}}
            ),
        )
    elif obstacle == "taint":
        for name in ("n1", "n2"):
            api.patch(f"/api/v1/nodes/{name}/", {"taints": [{"key": "k", "effect": "NoSchedule"}]})
    else:
        Sandbox.objects.update(on_eviction="Terminate", version=F("version") + 1)
        note_occupancy_changed(Node.objects.values_list("pk", flat=True))
    large = submit(cpu=4, scheduler_name="mover", tolerations=[{"operator": "Exists"}])
    rest()
    assert (fresh(large).state, [fresh(it).pauses for it in scattered]) == ("Pending", [0, 0])


def test_a_rebalancing_does_what_its_dry_run_said(api, scattered, rest):
    fake_node("n3")
    stays = submit("stays", cpu=3, on_eviction="Terminate")
    rest()
    plan = api.post("/api/v1/rebalance/", {"dry_run": True}).json()["nodes"]
    assert [(it["node"], it["obstacle"]) for it in plan] == [
        ("n1", None),
        ("n3", "default/stays would be ended, not paused."),
    ]
    assert not Sandbox.objects.exclude(state="Running").exists()
    assert api.post("/api/v1/rebalance/", {"cordon": True}).json()["nodes"] == plan
    rest()
    assert [where(it) for it in (*scattered, stays)] == [
        ("Running", "n2"),
        ("Running", "n2"),
        ("Running", "n3"),
    ]
    assert Node.objects.get(cordoned=True).name == "n1"


def test_resource_quotas_set_the_bounds_that_they_state(api):
    compute = manifest("ResourceQuota", "compute", {"hard": {"requests.cpu": "500m", "limits.memory": "2Gi"}})
    counts = manifest("ResourceQuota", "counts", {"hard": {"pods": "4", "secrets": 10}})
    assert "secrets" in send(api, compute, counts).json()["warnings"][0]
    assert apply(api, compute, counts) == ["unchanged", "unchanged"]
    assert Quota.objects.values_list("cpu", "memory_limits", "sandboxes").get() == (500, 2 << 30, 4)
    submit(cpu="200m")
    exported = as_manifest("resource-quotas", api.get("/api/v1/resource-quotas/compute/").json())
    assert (exported["status"]["used"]["requests.cpu"], exported["status"]["hard"]["pods"]) == ("200m", "4")
    apply(api, manifest("ResourceQuota", "compute", {"hard": {"cpu": 1}}))
    assert Quota.objects.values_list("cpu", "memory_limits", "sandboxes").get() == (1000, None, 4)
    assert "all of its project" in refusal(api, manifest("ResourceQuota", "q", {"scopes": ["BestEffort"]}))


def test_a_share_is_exported_as_it_applies(api):
    apply(api, manifest("Share", "ours", {"cpu": "1500m", "weight": 2, "timeSlice": "15m"}))
    assert CLUSTER.project().share.time_slice == 900
    assert apply(api, as_manifest("shares", api.get("/api/v1/shares/ours/").json())) == ["unchanged"]
