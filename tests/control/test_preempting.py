"""Preemption in the live queue, where victims take time to go."""

from datetime import timedelta

import pytest
from django.utils import timezone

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
    let_pass,
    priority_class,
    report,
    submit,
    vacate,
    where,
)


@pytest.fixture(autouse=True)
def classes(new_cluster):
    priority_class("high", 100)
    priority_class("higher", 200)


def leaving():
    return list(Sandbox.objects.filter(state="Pausing").select_related("node"))


def test_the_room_of_the_first_victim_is_held_for_the_preemptor(running, schedule):
    fake_node("n1", cpu=4)
    first, second = running(cpu=2), running(cpu=2)
    high = submit(cpu=4, priority_class="high")
    schedule()
    assert (leaving(), fresh(high).nominated_node) == ([first, second], "n1")
    vacate(first)
    newcomer = submit(cpu=2)
    for each in (schedule, lambda: settle(Scheduler(ClusterView()))):  # The hold outlives a scheduler.
        each()
        assert where(newcomer) == where(high) == ("Pending", None)
    vacate(second)
    schedule()
    assert [where(high), where(newcomer)] == [("Starting", "n1"), ("Pending", None)]
    assert (fresh(first).state, fresh(first).reason) == ("Pending", "Unschedulable")


def test_passes_while_a_victim_stops_evict_only_it(running):
    nodes = [fake_node(f"n{number}", cpu=1) for number in range(3)]
    for _ in nodes:
        running(cpu=1)
    submit(cpu=1, priority_class="high")
    scheduler = Scheduler(ClusterView())
    for number, node in enumerate(nodes):
        change_node(node, labels={"churn": str(number)})
        scheduler.run_pass()
    assert len(leaving()) == 1
    assert Sandbox.objects.get(state="Pending").decisions.filter(outcome="awaiting-victims").exists()


def test_when_the_nominated_node_dies_the_preemptor_moves_on(running, schedule):
    for name in ("n1", "n2"):
        fake_node(name, cpu=1)
        running(cpu=1)
    high = submit(cpu=1, priority_class="high")
    schedule()
    (first,) = leaving()
    heartbeat(first.node, ready=False)
    schedule()
    (second,) = set(leaving()) - {first}
    assert fresh(high).nominated_node == second.node.name
    vacate(second)
    schedule()
    assert where(high) == ("Starting", second.node.name)


def test_two_preemptors_get_a_victim_each(running, schedule):
    fake_node("n1", cpu=3)
    for _ in range(3):
        running(cpu=1)
    preemptors = [submit(cpu=1, priority_class="high") for _ in range(2)]
    schedule()
    assert len(leaving()) == 2
    for victim in leaving():
        vacate(victim)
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
    vacate(victim)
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
    assert leaving() == [low]


def test_a_victim_that_never_ran_goes_back_to_the_queue(schedule):
    fake_node("n1", cpu=1)
    low = submit(cpu=1)
    schedule()
    high = submit(cpu=1, priority_class="high")
    schedule()
    vacate(low)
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
    assert leaving() == [free[1], guarded[0]]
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


def test_a_victim_keeps_its_id_its_place_and_the_rest_of_its_lifetime(running, schedule):
    fake_node("n1", cpu=1)
    victim, younger = running(cpu=1, lifetime=1000), submit(cpu=1)
    Sandbox.objects.filter(pk=victim.pk).update(expires_at=timezone.now() + timedelta(seconds=400))
    high = submit(cpu=1, priority_class="high")
    schedule()
    assert vacate(victim).expires_at is None
    schedule()
    report(high, "exited", exit_code=0)
    schedule()
    assert [where(victim), where(younger)] == [("Starting", "n1"), ("Pending", None)]
    resumed = report(victim, "running")
    assert timedelta(seconds=300) < resumed.expires_at - resumed.started_at <= timedelta(seconds=400)


def test_a_victim_that_asks_for_it_is_terminated(running, schedule):
    fake_node("n1", cpu=1)
    victim = running(cpu=1, on_eviction="Terminate")
    submit(cpu=1, priority_class="high")
    schedule()
    assert fresh(victim).state == "Terminating"
    ended = report(victim, "exited", exit_code=143)
    assert (ended.state, ended.reason, ended.exit_code) == ("Failed", "Preempted", 143)


@pytest.mark.parametrize("how", ["fails", "overruns"])
def test_a_victim_whose_pause_does_not_work_keeps_running_and_another_goes(running, schedule, how):
    fake_node("n1", cpu=2)
    older, younger = running(cpu=1), running(cpu=1)
    submit(cpu=1, priority_class="high")
    schedule()
    assert leaving() == [younger]
    if how == "fails":
        report(younger, "pause-failed", pause=1, message="disk full")
    else:
        let_pass(younger, "deadline")
    schedule()
    assert (fresh(younger).state, leaving()) == ("Running", [older])
    report(older, "pause-failed", pause=1)
    schedule()
    assert leaving() == []
    let_pass(younger, "deadline")
    schedule()
    assert leaving() == [younger]


def test_a_class_may_terminate_a_victim_that_cannot_be_paused(running, schedule):
    priority_class("ruthless", 100, terminate_if_pause_fails=True)
    fake_node("n1", cpu=1)
    victim = running(cpu=1)
    submit(cpu=1, priority_class="ruthless")
    schedule()
    assert report(victim, "pause-failed", pause=1).state == "Terminating"
    assert (vacate(victim).state, fresh(victim).reason) == ("Failed", "Preempted")


def test_a_victim_that_finished_meanwhile_is_not_run_again(schedule):
    fake_node("n1", cpu=1)
    victim = submit(cpu=1, command=["true"])
    schedule()
    submit(cpu=1, priority_class="high")
    schedule()
    assert report(victim, "exited", exit_code=0).state == "Succeeded"
