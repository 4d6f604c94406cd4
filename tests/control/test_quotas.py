import httpx
import pytest
from django.core.management import call_command

from apps.accounts.actors import CLUSTER
from apps.common.errors import Forbidden
from apps.deployments.actions import replicas
from apps.sandboxes.actions import pausing, snapshots
from apps.sandboxes.actions.pausing import pause_sandbox
from apps.sandboxes.models import Sandbox, Snapshot
from cubespec.requests import Fork
from tests.control.conftest import caller
from tests.support.fakes import (
    delete,
    fake_node,
    fresh,
    priority_class,
    report,
    set_quota,
    submit,
    vacate,
    volume,
)

URL = "/api/v1/projects/default/quota/"


@pytest.mark.parametrize(
    "bound",
    [
        {"cpu": "20m"},
        {"memory": "256Mi"},
        {"cpu_limits": 2},
        {"memory_limits": "1Gi"},
        {"disk": "8Gi"},
        {"sandboxes": 2},
    ],
)
def test_each_bound_lets_in_exactly_what_fits(api, bound):
    assert api.put(URL, bound).status_code == 200
    first, _ = submit(), submit()
    refusal = api.post("/api/v1/sandboxes/", {})
    ((name, amount),) = bound.items()
    assert (refusal.status_code, refusal.json()["code"]) == (403, "quota_exceeded")
    assert f"allows {name.replace('_', ' ')} of {amount}. It has {amount}" in refusal.json()["message"]
    assert api.get(URL).json()["used"][name] == str(amount)
    delete(first)
    submit()


def test_a_paused_sandbox_gives_back_cpu_but_not_its_place_in_the_count(running):
    fake_node("n1")
    set_quota(cpu=1, sandboxes=2)
    sleeper = vacate(pausing.pause_sandbox(CLUSTER, running(cpu=1)))
    other = submit(cpu=1)
    with pytest.raises(Forbidden, match="allows cpu of 1"):
        pausing.resume_sandbox(CLUSTER, sleeper)
    assert fresh(sleeper).state == "Paused"
    with pytest.raises(Forbidden, match="allows sandboxes of 2"):
        submit(cpu=0)
    delete(other)
    assert pausing.resume_sandbox(CLUSTER, sleeper).state == "Pending"


def test_forks_rollbacks_volumes_and_replicas_are_bound_too(api, running):
    fake_node("n1")
    parent = vacate(pausing.pause_sandbox(CLUSTER, running()))
    snapshot = snapshots.take_snapshot(CLUSTER, parent, "then")
    ended = report(running(), "exited", exit_code=0)
    set_quota(sandboxes=2, disk="14Gi")
    with pytest.raises(Forbidden):
        snapshots.make_forks(CLUSTER, parent, snapshot, Fork(count=2))
    api.post("/api/v1/deployments/", {"name": "web", "replicas": 3, "sandbox": {}})
    replicas.sweep()
    assert Sandbox.objects.count() == 3
    assert "quota" in api.get("/api/v1/deployments/web/").json()["message"]
    with pytest.raises(Forbidden):
        snapshots.roll_back(CLUSTER, ended, "then")
    volume("fits", 5 << 30)
    with pytest.raises(Forbidden, match="disk"):
        volume("more")


def test_a_retry_of_the_create_that_filled_the_quota_gets_its_sandbox(api):
    set_quota(sandboxes=1)
    answers = [api.post("/api/v1/sandboxes/", {}, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert len({it.json()["id"] for it in answers}) == 1


def test_only_listed_priority_classes_and_the_default_may_be_used():
    priority_class("usual", 0, global_default=True)
    priority_class("batch", -5)
    priority_class("urgent", 5)
    set_quota(priority_classes=["batch"])
    assert [submit(priority_class=it).priority for it in (None, "usual", "batch")] == [0, 0, -5]
    refusal = caller("dev", role="admin").post("/api/v1/sandboxes/", {"priority_class": "urgent"})
    assert refusal.json()["fields"] == {
        "priority_class": "project default may not use urgent; it may use batch"
    }


@pytest.mark.parametrize(
    "body", [{"cpu": "-1"}, {"memory": "lots"}, {"sandboxes": 1.5}, {"priority_classes": ["A B"]}]
)
def test_a_bad_bound_is_named(api, body):
    assert next(iter(api.put(URL, body).json()["fields"])).startswith(next(iter(body)))


@pytest.mark.django_db(transaction=True)
def test_sandboxes_from_before_quotas_count(api):
    submit(cpu=2)
    call_command("migrate", "sandboxes", "0002", verbosity=0)
    call_command("migrate", verbosity=0)
    assert (
        api.get(URL).json()["used"].items() >= {"cpu": "2", "memory_limits": "512Mi", "disk": "4Gi"}.items()
    )


def test_snapshots_count_as_disk(running):
    fake_node("n1")
    sleeper = vacate(pausing.pause_sandbox(CLUSTER, running()))
    set_quota(disk=sleeper.disk_limit + sleeper.saved_state["bytes"])
    snapshots.take_snapshot(CLUSTER, sleeper)
    with pytest.raises(Forbidden, match="disk"):
        snapshots.take_snapshot(CLUSTER, sleeper)


def test_the_sdks_snapshots_are_charged_and_refused_at_a_full_quota(server, api, running):
    fake_node("n1")
    sandbox = vacate(pause_sandbox(CLUSTER, running()))
    set_quota(disk=sandbox.disk_limit + sandbox.saved.bytes)

    def take(name):
        headers = {"Authorization": api.defaults["HTTP_AUTHORIZATION"]}
        url = f"http://{server}/e2b/sandboxes/{sandbox.pk}/snapshots"
        return httpx.post(url, json={"name": name}, headers=headers, trust_env=False).status_code

    assert [take(name) for name in ("first", "second", "first")] == [201, 403, 201]
    assert [it.name for it in Snapshot.objects.all()] == ["first"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("is_full_at_first", [True, False])
def test_a_fork_at_a_full_quota_changes_nothing(api, running, monkeypatch, is_full_at_first):
    fake_node("n1")
    sandbox = running() if is_full_at_first else vacate(pause_sandbox(CLUSTER, running()))
    before = fresh(sandbox).version
    if is_full_at_first:
        set_quota(memory=sandbox.memory_request)
    else:
        monkeypatch.setattr(snapshots, "check_room_to_fork", lambda *_: set_quota(memory=0))
    assert api.post(f"/api/v1/sandboxes/{sandbox.pk}/fork/", {}).json()["code"] == "quota_exceeded"
    assert (Snapshot.objects.count(), fresh(sandbox).version) == (0, before)
