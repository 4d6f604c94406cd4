"""The controller of replicas, with fake nodes."""

import random
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.deployments import rollout
from apps.deployments.actions import replicas
from apps.deployments.models import Deployment
from apps.sandboxes.models import PriorityClass, Sandbox
from tests.control.conftest import caller
from tests.support.fakes import delete, fake_node, fresh, priority_class, report, submit, volume

URL = "/api/v1/deployments/"


def wish(version="1", sandbox=None, **fields):
    sandbox = {"labels": {"app": "web"}, "env": {"V": version}, **(sandbox or {})}
    return {"name": "web", "sandbox": sandbox, **fields}


def living():
    return Sandbox.objects.filter(owner="Deployment/web").exclude(state="Deleted")


def versions(state="Running"):
    return sorted(it.env["V"] for it in living().filter(state=state))


def standing():
    return Deployment.objects.get()


@pytest.fixture
def settle(schedule):
    """Runs the controller and the nodes, one report at a time, until nothing is left to do."""

    def run(each_step=lambda: None, seed=0):
        chooser = random.Random(seed)
        while True:
            for _ in range(2):
                replicas.sweep()
                schedule()
                each_step()
            if not (busy := list(Sandbox.objects.filter(state__in=["Starting", "Terminating"]))):
                return
            sandbox = chooser.choice(busy)
            report(sandbox, "running" if sandbox.state == "Starting" else "stopped")

    return run


@pytest.fixture
def web(api, settle):
    def make(**fields):
        assert api.post(URL, wish(**fields)).status_code == 201
        settle()

    fake_node("n1"), fake_node("n2")
    return make


def test_it_keeps_its_count_and_scales_evenly(api, web, settle, wakes):
    web(replicas=4)
    assert (standing().state, standing().available_replicas) == ("Complete", 4)
    with wakes():
        delete(living().first())
    settle()
    assert versions() == ["1"] * 4
    answer = api.patch(f"{URL}web/", {"replicas": 2}).json()
    assert answer["state"] == "Progressing"
    settle()
    assert sorted(it.node.name for it in living()) == ["n1", "n2"]


def test_a_sweep_with_nothing_to_do_is_two_queries(web, django_assert_num_queries):
    web(replicas=3)
    with django_assert_num_queries(2):
        replicas.sweep()


@pytest.mark.parametrize(
    ("surge", "unavailable", "most", "least"),
    [(1, 0, 5, 4), (0, 1, 4, 3), ("30%", "30%", 6, 3), (0, "1%", 4, 3)],
)
@pytest.mark.parametrize("seed", range(2))
def test_a_rollout_uses_its_bounds_and_stays_within_them(
    api, web, settle, surge, unavailable, most, least, seed
):
    bounds = {"replicas": 4, "max_surge": surge, "max_unavailable": unavailable}
    web(**bounds)
    api.put(f"{URL}web/", wish("2", **bounds))
    seen = []
    settle(lambda: seen.append((living().count(), len(versions()))), seed)
    assert (max(it[0] for it in seen), min(it[1] for it in seen)) == (most, least)
    assert (versions(), standing().state) == (["2"] * 4, "Complete")


def test_recreate_never_has_two_versions_at_once(api, web, settle):
    web(replicas=3, strategy="Recreate")
    api.put(f"{URL}web/", wish("2", strategy="Recreate"))
    seen = []
    settle(lambda: seen.append({it.env["V"] for it in living()}))
    assert {"1", "2"} not in seen
    assert versions() == ["2"] * 3


def test_a_rollout_that_cannot_go_on_keeps_the_old_says_why_and_is_undone(api, web, settle):
    web(replicas=2)
    api.put(f"{URL}web/", wish("2", {"node_selector": {"disk": "ssd"}}))
    settle()
    Deployment.objects.update(stalls_at=timezone.now(), due_at=timezone.now())
    settle()
    assert (versions(), versions("Pending"), standing().state) == (["1", "1"], ["2"], "Stalled")
    assert "didn't match" in standing().message
    originals = set(living().filter(state="Running"))
    assert api.post(f"{URL}web/undo/").json()["revision"] == 3
    settle()
    assert (set(living()), standing().state) == (originals, "Complete")
    assert [it["number"] for it in api.get(f"{URL}web/revisions/").json()["results"]] == [2, 3]
    assert "ProgressDeadlineExceeded" in [
        it["reason"] for it in api.get(f"{URL}web/events/").json()["results"]
    ]


def test_a_paused_rollout_waits_but_still_scales(api, web, settle):
    web(replicas=1)
    api.put(f"{URL}web/", wish("2", replicas=2, paused=True))
    settle()
    assert (versions(), api.post(f"{URL}web/restart/").status_code) == (["1", "1"], 409)
    api.patch(f"{URL}web/", {"paused": False})
    settle()
    assert versions() == ["2", "2"]


def test_a_replica_is_available_only_after_its_least_time(web, settle):
    web(min_ready_seconds=600)
    assert (standing().ready_replicas, standing().available_replicas) == (1, 0)
    assert standing().due_at <= living().get().ready_at + timedelta(seconds=600)
    living().update(ready_at=timezone.now() - timedelta(seconds=600))
    Deployment.objects.update(due_at=timezone.now())
    settle()
    assert standing().state == "Complete"


def test_an_evicted_replica_is_replaced_and_not_resumed(web, settle):
    web(sandbox={"requests": {"cpu": 3}})
    victim = living().get()
    priority_class("high", 10)
    submit(cpu=3, priority_class="high", node_name=victim.node.name)
    settle()
    assert (fresh(victim).state, fresh(victim).pauses) == ("Deleted", 0)
    assert (living().get().state, living().get().node != victim.node) == ("Running", True)


def test_an_outdated_replica_that_is_relabelled_is_spared_by_the_rollout(api, web, settle):
    web()
    stray = living().get()
    api.put(f"{URL}web/", wish("2"))
    api.patch(f"/api/v1/sandboxes/{stray.pk}/", {"labels": {"app": "debug"}})
    settle()
    assert (fresh(stray).owner, fresh(stray).state, versions()) == ("", "Running", ["2"])


def test_a_relabelled_replica_goes_on_by_itself(api, web, settle):
    web()
    stray = living().get()
    api.patch(f"/api/v1/sandboxes/{stray.pk}/", {"labels": {"app": "debug"}})
    settle()
    assert (fresh(stray).owner, fresh(stray).state, versions()) == ("", "Running", ["1"])


def test_a_refused_replica_is_tried_again_later(api, web, settle):
    priority_class("high", 1)
    web(replicas=0, sandbox={"priority_class": "high"})
    PriorityClass.objects.all().delete()
    api.patch(f"{URL}web/", {"replicas": 1})
    settle()
    assert "there is no priority class 'high'" in standing().message
    assert standing().events.filter(reason="FailedCreate").count() == 1
    priority_class("high", 1)
    Deployment.objects.update(retry_at=timezone.now(), due_at=timezone.now())
    settle()
    assert versions() == ["1"]


def test_deleting_it_removes_every_replica_and_frees_its_volume(api, settle):
    volume("data")
    api.post(URL, wish(sandbox={"mounts": [{"path": "/d", "volume": "data"}]}, replicas=replicas.BATCH + 5))
    assert "Deployment/web" in api.delete("/api/v1/volumes/data/").json()["message"]
    settle()
    assert living().count() == replicas.BATCH + 5
    assert caller("guest", role="viewer", scope="read").delete(f"{URL}web/").status_code == 403
    api.delete(f"{URL}web/")
    settle()
    assert (living().count(), api.delete("/api/v1/volumes/data/").status_code) == (0, 204)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_surge": 0, "max_unavailable": "0%"}, "no rollout could begin"),
        ({"sandbox": {"lifetime": 5}}, "cannot be given a lifetime"),
        ({"sandbox": {"on_eviction": "Pause"}}, "cannot be paused"),
        ({"sandbox": {"template": "nope"}}, "sandbox.template: there is no template"),
    ],
)
def test_what_no_replica_could_be_is_refused(api, fields, words):
    assert words in api.post(URL, wish(**fields)).json()["message"]


def test_the_least_useful_replicas_go_first():
    useful = rollout.Replica("useful", available=True, ready=True, node=1)
    others = [rollout.Replica("waiting"), rollout.Replica("unready", node=2)]
    assert rollout.next_step(rollout.Bounds(1, 0, 1), [useful, *others], 0).remove == others
