"""Profiles, outside schedulers, decisions and what-if, through REST."""

from collections import Counter

import pytest

from apps.sandboxes.models import Event, Sandbox
from apps.scheduling.engine import BUILT_IN_PROFILES
from tests.control.conftest import caller
from tests.support.fakes import (
    BASE_KEY,
    change_node,
    fake_node,
    fresh,
    heartbeat,
    priority_class,
    start_all,
    submit,
    where,
)


def spread_of(sandboxes):
    return sorted(Counter(where(it)[1] for it in sandboxes).values())


@pytest.mark.parametrize(
    ("profile", "counts"), [("binpack", [4]), ("spread", [2, 2]), ("round-robin", [2, 2])]
)
def test_a_sandbox_chooses_its_profile(schedule, profile, counts):
    fake_node("small", cpu=4)
    fake_node("large", cpu=40)
    sandboxes = []
    for _ in range(4):
        sandboxes.append(submit(cpu=1, scheduler_name=profile))
        schedule()
    assert spread_of(sandboxes) == counts


def test_least_loaded_follows_the_heartbeats(schedule):
    nodes = [fake_node("n1"), fake_node("n2")]
    for busy, idle in (nodes, nodes[::-1]):
        heartbeat(busy, usage={"cpu": 3000, "memory": 1 << 30})
        heartbeat(idle, usage={"cpu": 100, "memory": 1 << 30})
        sandbox = submit(scheduler_name="least-loaded")
        schedule()
        assert where(sandbox) == ("Starting", idle.name)


def test_a_node_with_the_template_is_preferred(schedule):
    snapshot = {
        "template": "base",
        "key": BASE_KEY,
        "cpus": 1,
        "memory": 1,
        "disk": 1,
        "state": "Ready",
        "stored_bytes": 900 << 20,
    }
    for number in range(5):
        fake_node(f"n{number}")
    heartbeat(fake_node("warm"), snapshots=[snapshot])
    sandbox = submit()
    schedule()
    assert where(sandbox) == ("Starting", "warm")


def test_profiles_are_stored_and_an_edit_takes_effect(api, schedule):
    assert {it["name"] for it in api.get("/api/v1/profiles/").json()["results"]} == BUILT_IN_PROFILES.keys()
    fake_node("small", cpu=2)
    fake_node("large", cpu=40)
    before = submit(cpu=1)
    schedule()
    spec = {"strategy": "MostAllocated", "scores": {"NodeResourcesFit": 50}}
    assert (
        api.put("/api/v1/profiles/default-scheduler/", {"spec": spec}).json()["weights"]["NodeResourcesFit"]
        == 50
    )
    after = submit(cpu=1)
    schedule()
    assert [where(before)[1], where(after)[1]] == ["large", "small"]
    assert api.delete("/api/v1/profiles/default-scheduler/").status_code == 409


def test_a_new_profile_takes_over_those_that_named_it(api, schedule, wakes):
    fake_node("n1")
    sandbox = submit(scheduler_name="mine")
    schedule()
    refusal = api.post("/api/v1/profiles/", {"name": "mine", "spec": {"scores": {"ImageLocalty": 1}}})
    assert "did you mean ImageLocality?" in refusal.json()["message"]
    with wakes():
        assert api.post("/api/v1/profiles/", {"name": "mine", "spec": {}}).status_code == 201
    schedule()
    assert where(sandbox) == ("Starting", "n1")


def test_an_outside_scheduler_lists_and_binds(api, schedule):
    fake_node("full", cpu=1)
    fake_node("free", cpu=2)
    change_node(fake_node("tainted"), taints=[{"key": "a", "effect": "NoSchedule"}])
    first, second = (submit(cpu=2, scheduler_name="theirs") for _ in range(2))
    schedule()
    assert "an outside scheduler must bind it" in first.events.get(reason="OutsideScheduler").message
    listed = api.get("/api/v1/sandboxes/", {"scheduler_name": "theirs", "state": "Pending"}).json()["results"]
    assert [it["id"] for it in listed] == [first.pk, second.pk]

    def bind(sandbox, node, client=api):
        return client.post(f"/api/v1/sandboxes/{sandbox.pk}/binding/", {"node": node})

    assert "Insufficient cpu (needs 2, " in bind(first, "full").json()["message"]
    assert "untolerated taint" in bind(first, "tainted").json()["message"]
    assert bind(first, "nowhere").status_code == 400
    assert bind(first, "free", caller("dev", role="member")).status_code == 403
    assert bind(first, "free").json()["state"] == "Starting"
    assert "by the outside scheduler theirs" in first.events.get(reason="Scheduled").message
    assert [bind(first, "free").json()["code"], bind(second, "free").json()["code"]] == [
        "not_pending",
        "does_not_fit",
    ]
    assert bind(submit(), "full").status_code == 409


def test_a_decision_holds_the_numbers_and_the_scores(api, schedule):
    fake_node("small", memory="512Mi")
    fake_node("medium", memory="4Gi")
    fake_node("large", memory="64Gi")
    sandbox = submit(requests={"memory": "2Gi"})
    schedule()
    (decision,) = api.get(f"/api/v1/sandboxes/{sandbox.pk}/decisions/").json()["results"]
    explanation = decision["explanation"]
    assert [it["node"] for it in explanation["leaders"]] == ["large", "medium"]
    assert explanation["leaders"][0]["scores"]["TaintToleration"] == 300
    assert explanation["rejected"][0]["objections"][0]["detail"].startswith("needs 2Gi, 512Mi free")


def test_what_if_answers_and_changes_nothing(api, schedule):
    priority_class("high", 1)
    fake_node("n1", cpu=4)
    fake_node("n2", cpu=3)
    for name in ("a", "b"):
        submit(name, cpu=2, node_name="n1")
    submit("movable", cpu=1)
    schedule()
    start_all()
    before = list(Sandbox.objects.values()), Event.objects.count()

    def ask(question, body):
        return api.post(f"/api/v1/what-if/{question}/", body).json()

    assert ask("placement", {"requests": {"cpu": 2}})["node"] == "n2"
    eviction = ask("placement", {"requests": {"cpu": 4}, "priority_class": "high"})
    assert (eviction["nominated"], [it["name"] for it in eviction["victims"]]) == ("n1", ["a", "b"])
    room = ask("capacity", {"requests": {"cpu": "500m"}})
    assert (room["count"], room["by_node"]) == (4, {"n2": 4})
    (stranded,) = ask("loss", {"node": "n2"})["moves"]
    assert (stranded["sandbox"]["name"], stranded["destination"]) == ("movable", None)
    assert stranded["fate"] == "Lost"
    (waiting,) = ask("drain", {"node": "n2"})["moves"]
    assert (waiting["sandbox"]["name"], waiting["destination"]) == ("movable", None)
    assert "Insufficient cpu" in waiting["message"]
    assert ask("drain", {"node": "n3"})["fields"] == {"node": "there is no node 'n3'"}
    assert ask("capacity", {"requests": {"cpu": "500m"}}) == room
    assert (list(Sandbox.objects.values()), Event.objects.count()) == before


def test_a_drain_is_previewed_within_the_budgets(api, schedule):
    fake_node("n1")
    guarded, free = submit("guarded", labels={"app": "db"}), submit("free")
    schedule()
    start_all()
    fake_node("n2")
    budget = {"name": "db", "selector": {"matchLabels": {"app": "db"}}, "max_unavailable": "0%"}
    assert api.post("/api/v1/disruption-budgets/", budget).status_code == 201
    moves = api.post("/api/v1/what-if/drain/", {"node": "n1"}).json()["moves"]
    assert {it["sandbox"]["name"]: (it["destination"], it["blocked_by"]) for it in moves} == {
        "guarded": (None, ["db"]),
        "free": ("n2", []),
    }
    assert fresh(guarded).node == fresh(free).node


@pytest.mark.parametrize(
    "bounds", [{}, {"min_available": 1, "max_unavailable": 1}, {"min_available": "half"}]
)
def test_a_budget_needs_exactly_one_sound_bound(api, bounds):
    assert api.post("/api/v1/disruption-budgets/", {"name": "b", "selector": {}, **bounds}).status_code == 400
