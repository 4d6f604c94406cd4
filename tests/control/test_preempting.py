"""Preemption in the live queue, where victims take time to go."""

import pytest

from apps.sandboxes.models import Sandbox
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from tests.control.conftest import caller, settle
from tests.support.fakes import (
    change_node,
    delete,
    fake_node,
    fresh,
    heartbeat,
    priority_class,
    report,
    start_all,
    submit,
    where,
)


@pytest.fixture(autouse=True)
def classes(new_cluster):
    priority_class("high", 100)
    priority_class("higher", 200)


@pytest.fixture
def running(schedule):
    def start(*args, **kwargs):
        sandbox = submit(*args, **kwargs)
        schedule()
        start_all()
        assert fresh(sandbox).state == "Running"
        return sandbox

    return start


def terminating():
    return list(Sandbox.objects.filter(state="Terminating").select_related("node"))


def test_the_room_of_the_first_victim_is_held_for_the_preemptor(running, schedule):
    fake_node("n1", cpu=4)
    first, second = running(cpu=2), running(cpu=2)
    high = submit(cpu=4, priority_class="high")
    schedule()
    assert (terminating(), fresh(high).nominated_node) == ([first, second], "n1")
    report(first, "stopped")
    newcomer = submit(cpu=2)
    for each in (schedule, lambda: settle(Scheduler(ClusterView()))):  # The hold outlives a scheduler.
        each()
        assert where(newcomer) == where(high) == ("Pending", None)
    report(second, "stopped")
    schedule()
    assert [where(high), where(newcomer)] == [("Starting", "n1"), ("Pending", None)]
    assert (fresh(first).state, fresh(first).reason) == ("Failed", "Preempted")


def test_passes_while_a_victim_stops_evict_only_it(running):
    nodes = [fake_node(f"n{number}", cpu=1) for number in range(3)]
    for _ in nodes:
        running(cpu=1)
    submit(cpu=1, priority_class="high")
    scheduler = Scheduler(ClusterView())
    for number, node in enumerate(nodes):
        change_node(node, labels={"churn": str(number)})
        assert scheduler.run_pass()
    assert len(terminating()) == 1


def test_when_the_nominated_node_dies_the_preemptor_moves_on(running, schedule):
    for name in ("n1", "n2"):
        fake_node(name, cpu=1)
        running(cpu=1)
    high = submit(cpu=1, priority_class="high")
    schedule()
    (first,) = terminating()
    heartbeat(first.node, ready=False)
    schedule()
    (second,) = set(terminating()) - {first}
    assert fresh(high).nominated_node == second.node.name
    report(second, "stopped")
    schedule()
    assert where(high) == ("Starting", second.node.name)


def test_two_preemptors_get_a_victim_each(running, schedule):
    fake_node("n1", cpu=3)
    for _ in range(3):
        running(cpu=1)
    preemptors = [submit(cpu=1, priority_class="high") for _ in range(2)]
    schedule()
    assert len(terminating()) == 2
    for victim in terminating():
        report(victim, "stopped")
        schedule()
    assert [fresh(it).state for it in preemptors] == ["Starting", "Starting"]
    assert Sandbox.objects.filter(state="Running").count() == 1


def test_a_higher_preemptor_takes_over_the_nomination(running, schedule):
    fake_node("n1", cpu=1)
    victim, high = running(cpu=1), submit(cpu=1, priority_class="high")
    schedule()
    higher = submit(cpu=1, priority_class="higher")
    schedule()
    assert [fresh(high).nominated_node, fresh(higher).nominated_node] == ["", "n1"]
    report(victim, "stopped")
    schedule()
    assert [fresh(high).state, fresh(higher).state] == ["Pending", "Starting"]


def test_deleting_the_preemptor_releases_the_held_room(running, schedule):
    fake_node("n1", cpu=2)
    running(cpu=1)
    high = submit(cpu=2, priority_class="high")
    small = submit(cpu=1)
    schedule()
    assert fresh(small).state == "Pending"
    delete(high)
    schedule()
    assert fresh(small).state == "Starting"


def test_nobody_is_evicted_for_room_that_has_just_appeared(running, schedule, during_the_next_pass):
    fake_node("n1", cpu=1)
    low, high = running(cpu=1), submit(cpu=1, priority_class="high")
    during_the_next_pass(lambda: fake_node("n2"))
    schedule()
    assert [where(low), where(high)] == [("Running", "n1"), ("Starting", "n2")]


def test_a_change_elsewhere_does_not_hold_up_a_preemption(running, scheduler, during_the_next_pass):
    fake_node("n1", cpu=1)
    low = running(cpu=1)
    submit(cpu=1, priority_class="high")
    during_the_next_pass(lambda: fake_node("tiny", cpu="10m"))
    scheduler.run_pass()
    assert terminating() == [low]


def test_a_victim_that_never_ran_goes_back_to_the_queue(schedule):
    fake_node("n1", cpu=1)
    low = submit(cpu=1)
    schedule()
    high = submit(cpu=1, priority_class="high")
    schedule()
    report(low, "stopped")
    schedule()
    assert [where(low), where(high)] == [("Pending", None), ("Starting", "n1")]


def test_a_budget_changes_the_victim_and_is_not_spent_twice(api, running, schedule):
    fake_node("n1", cpu=4)
    free = [running(cpu=1), running(cpu=1)]
    guarded = [running(cpu=1, labels={"app": "db"}) for _ in range(2)]  # Younger, so they would go first.
    budget = {"name": "db", "selector": {"matchLabels": {"app": "db"}}, "min_available": 1}
    assert api.post("/api/v1/disruption-budgets/", budget).json()["disruptions_allowed"] == 1
    for _ in range(2):
        submit(cpu=1, priority_class="high")
    schedule()
    assert terminating() == [free[1], guarded[0]]
    assert api.get("/api/v1/disruption-budgets/db/").json()["disruptions_allowed"] == 0


def test_the_record_says_who_was_preempted_for_whom_but_not_across_projects(api, running, schedule):
    fake_node("n1", cpu=2)
    red = caller("dev", "red", role="member")
    own, foreign = running("own", cpu=1, project="red"), running("foreign", cpu=1)
    high = submit("urgent", cpu=2, priority_class="high", project="red")
    schedule()
    assert fresh(own).message == "Preempted on n1 for urgent, whose priority is 100."
    assert "urgent" not in fresh(foreign).message
    assert (
        high.events.get(reason="Evicted").message == "Made room on n1 by evicting own, 1 of other projects."
    )

    def victims(client):
        decisions = client.get(f"/api/v1/sandboxes/{high.pk}/decisions/").json()["results"]
        return [it["name"] for decision in decisions for it in decision["explanation"]["victims"]]

    assert victims(api) == ["own", "foreign"]
    assert victims(red) == ["own", "(another project)"]
