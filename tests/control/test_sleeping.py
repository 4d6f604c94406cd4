"""Idle sandboxes, states that are uploaded behind, and checkpoints."""

import hashlib
import uuid
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict, Forbidden
from apps.e2b import describing
from apps.nodes import actions as node_actions
from apps.nodes.models import Node
from apps.sandboxes.actions import blobs, changes, reports, sleeping, snapshots, stored_states
from apps.sandboxes.actions.pausing import pause_sandbox, resume_sandbox
from apps.sandboxes.actions.requests import extend_sandbox
from apps.sandboxes.models import Blob, HeldState, Sandbox
from apps.sandboxes.status import has_left, status_of
from apps.scheduling.actions.drains import advance_drains
from apps.scheduling.actions.evictions import watch_held_states
from apps.scheduling.view import ClusterView
from cubespec.platforms import Support, VmPlatform
from tests.support.fakes import (
    as_node,
    delete,
    fake_node,
    fresh,
    let_pass,
    priority_class,
    reasons,
    report,
    set_quota,
    start_all,
    submit,
    where,
)

PLATFORM = {
    "accelerator": "tcg",
    "qemu": "QEMU 7.2",
    "shape": 3,
    "cpu": {"model": "qemu64", "vendor": "", "features": []},
}
SUPPORT = Support(accelerator="tcg", qemu="QEMU 7.2", shapes=(3,), vendor="", features=(), models=())


def add_node(name, pods=1):
    return fake_node(name, pods=pods, support=SUPPORT)


@pytest.fixture
def node():
    return add_node("n1")


def idle(sandbox, cost=0):
    return report(sandbox, "running", is_idle=True, unsaved_bytes=cost)


def held(sandbox, outcome="saved"):
    now = fresh(sandbox)
    state = {"name": uuid.uuid4().hex, "bytes": 1, "platform": VmPlatform(**PLATFORM)}
    report(now, outcome, pause=now.pauses, held=state)
    return state["name"]


def leave(sandbox):
    name = held(sandbox)
    report(sandbox, "stopped")
    return name


def blob(content):
    blobs.store(
        digest := hashlib.sha256(content.encode()).hexdigest(), SimpleUploadedFile("it", content.encode())
    )
    return digest


def upload(node, name, *shared):
    """Returns the node's answer, and the digest of the part that is this state's alone."""
    own = blob(name)
    if row := HeldState.objects.filter(pk=name).first():
        stored_states.link_part(row.sandbox, own)
    base = {it: blob(it) for it in ("image", "memory", "disk")}
    state = {"format": 3, "cpus": 1, "platform": PLATFORM, "base": base, "machine": own}
    state |= {"memory_layers": shared, "disk_layers": []}
    return as_node(node).post(f"/node/v1/held/{name}/", {"state": state}).status_code, own


def order(node, sandbox, **options):
    return as_node(node, **options).get(f"/node/v1/sandboxes/{sandbox.pk}/")


@pytest.fixture
def sleeper(node, running):
    sandbox = idle(running("sleeper", idle_after="30s", on_idle="Pause", lifetime=1000, cpu="1"))
    upload(node, leave(sandbox))
    return fresh(sandbox)


@pytest.fixture
def evicted(node, running, schedule):
    """Its state is only on its node, where another now runs."""
    priority_class("urgent", 10)
    victim = running("victim")
    submit("urgent", priority_class="urgent")
    schedule()
    assert order(node, victim).json()["uploads_behind"]
    leave(victim)
    schedule()
    start_all()
    return fresh(victim)


def test_the_cheapest_idle_one_goes_before_any_busy_one_whatever_their_priorities(running, schedule):
    add_node("n1", pods=3)
    priority_class("high", 100), priority_class("middle", 10)
    busy = running("busy")
    dear, cheap = (idle(running(idle_after=5, priority_class="high"), cost) for cost in (2 << 20, 1 << 20))
    submit(priority_class="middle")
    schedule()
    assert [(fresh(it).state, fresh(it).reason) for it in (cheap, dear, busy)] == [
        ("Pausing", "Idle"),
        *[("Running", "")] * 2,
    ]
    leave(cheap)
    assert (fresh(cheap).state, fresh(cheap).reason) == ("Paused", "Idle")


def test_one_that_is_used_just_then_stays_and_is_not_spared(node, running, schedule):
    sandbox, waiting = idle(running(idle_after=5)), submit()
    schedule()
    assert order(node, sandbox).json()["only_if_idle"]
    awake = report(sandbox, "pause-failed", pause=1, reason="Busy")
    assert (awake.state, awake.idle_since, awake.deadline) == ("Running", None, None)
    schedule()
    assert (fresh(sandbox).state, fresh(waiting).nominated_node) == ("Running", "")
    idle(sandbox)
    schedule()
    assert fresh(sandbox).state == "Pausing"


def test_a_woken_sandbox_goes_ahead_of_those_that_never_ran(sleeper, running, schedule):
    occupant, older = running(), submit()
    Sandbox.objects.filter(pk=older.pk).update(created_at=sleeper.created_at - timedelta(hours=1))
    sleeping.wake(sleeper)
    schedule()
    delete(occupant), report(occupant, "stopped")
    schedule()
    assert (fresh(sleeper).state, fresh(older).state) == ("Starting", "Pending")
    assert report(sleeper, "running").idle_since is None


def test_its_lifetime_and_its_quota_run_on_while_it_sleeps(sleeper):
    assert timedelta(seconds=900) < sleeper.expires_at - timezone.now() <= timedelta(seconds=1000)
    assert (describing.state_of(sleeper), Sandbox.objects.get(describing.in_states(["running"]))) == (
        "running",
        sleeper,
    )
    set_quota(cpu=1)
    with pytest.raises(Forbidden):
        submit(cpu="1")
    assert extend_sandbox(CLUSTER, sleeper, 50).expires_at - timezone.now() <= timedelta(seconds=50)
    set_quota(cpu="10m")
    sleeping.wake(sleeper)
    assert (fresh(sleeper).state, 40 < fresh(sleeper).lifetime <= 50) == ("Pending", True)


@pytest.mark.parametrize(("on_expiry", "state"), [("Delete", "Deleted"), ("Pause", "Paused")])
def test_it_expires_in_its_sleep(sleeper, on_expiry, state):
    Sandbox.objects.update(on_expiry=on_expiry)
    let_pass(sleeper, "expires_at")
    sleeping.wake(sleeper)
    assert (fresh(sleeper).state, fresh(sleeper).reason) == (state, "Expired")


def test_a_users_pause_of_a_sleeper_is_not_ended_by_a_call_and_waits_for_the_store(node, running):
    name = leave(sandbox := idle(running(idle_after=5, on_idle="Pause")))
    paused = pause_sandbox(CLUSTER, sandbox)
    assert not has_left(status_of(paused), ["Pausing"])
    upload(node, name)
    sleeping.wake(paused)
    assert has_left(status_of(fresh(paused)), ["Pausing"])
    assert (fresh(paused).state, describing.state_of(fresh(paused))) == ("Paused", "paused")


def test_a_users_pause_replaces_one_that_the_node_may_refuse(node, running):
    pause_sandbox(CLUSTER, sandbox := idle(running(idle_after=5, on_idle="Pause")))
    assert report(sandbox, "pause-failed", pause=1, reason="Busy").state == "Pausing"
    asked = order(node, sandbox).json()
    assert (asked["pause"], asked["only_if_idle"], asked["uploads_behind"]) == (2, False, False)


def test_a_projects_default_is_for_those_that_can_sleep(api):
    assert api.put("/api/v1/projects/default/", {"idle_after": "5m"}).json()["idle_after"] == 300
    exempt = [
        {"on_idle": "Ignore"},
        {"on_eviction": "Terminate"},
        {"host_ports": [{"hostPort": 80, "containerPort": 80}]},
    ]
    assert [submit(**it).idle_after for it in ({}, {"idle_after": 7}, *exempt)] == [300, 7, None, None, None]
    refused = api.post("/api/v1/sandboxes/", {"idle_after": "soon"}).json()
    assert "is not a duration" in refused["message"]


def test_a_held_state_ties_its_sandbox_to_its_node_until_it_is_stored(node, evicted, schedule):
    add_node("n2")
    schedule()
    assert "still being uploaded" in fresh(evicted).message
    node_actions.drain_node(CLUSTER, node)
    urgent = Sandbox.objects.get(name="urgent")
    delete(urgent), report(urgent, "stopped")
    advance_drains(ClusterView())
    assert Node.objects.get(name="n1").drain_started_at
    assert upload(node, evicted.saved.held)[0] == 204
    schedule(), advance_drains(ClusterView())
    assert (where(evicted), Node.objects.get(name="n1").drain_started_at) == (("Starting", "n2"), None)


def test_an_upload_is_dropped_once_its_sandbox_runs_again_unless_a_snapshot_needs_it(node, evicted, schedule):
    snapshot = snapshots.take_snapshot(CLUSTER, evicted)
    urgent, name = Sandbox.objects.get(name="urgent"), evicted.saved.held
    delete(urgent), report(urgent, "stopped")
    schedule()
    assert order(node, evicted).json()["held"] == name
    start_all()
    assert as_node(node).post(f"/node/v1/held/{name}/blobs/", {"digests": []}).status_code == 200
    assert as_node(add_node("n2")).post(f"/node/v1/held/{name}/blobs/", {"digests": []}).status_code == 410
    snapshot.delete()
    assert as_node(node).post(f"/node/v1/held/{name}/blobs/", {"digests": []}).status_code == 410
    assert not HeldState.objects.exists()


@pytest.mark.parametrize(("policy", "state"), [("Never", "Failed"), ("Always", "Pending")])
def test_a_state_that_its_node_has_lost_is_not_waited_for(node, evicted, policy, state):
    Sandbox.objects.update(restart_policy=policy)
    snapshot = snapshots.take_snapshot(CLUSTER, evicted)
    as_node(node).post(f"/node/v1/held/{evicted.saved.held}/", {})
    snapshot.refresh_from_db()
    assert (fresh(evicted).state, fresh(evicted).saved, snapshot.state) == (state, None, "Failed")
    assert reasons(evicted)[-1] == "StateLost"


def test_a_held_state_is_waited_for_until_its_node_leaves_the_cluster(evicted):
    Node.objects.update(ready=False)
    watch_held_states()
    assert fresh(evicted).is_uploading
    HeldState.objects.update(node=None)
    watch_held_states()
    assert (fresh(evicted).state, fresh(evicted).reason) == ("Failed", "StateLost")


def test_an_old_node_is_not_given_a_layered_state(node, sleeper, schedule):
    resume_sandbox(CLUSTER, sleeper)
    schedule()
    assert order(node, sleeper, protocol=3).status_code == 204
    assert "too old" in fresh(sleeper).message


def test_a_superseded_part_goes_at_once_and_a_shared_one_stays(node, running):
    sandbox = running(checkpoint_every="1m")
    _, first = upload(node, held(sandbox, "checkpointed"))
    _, second = upload(node, held(sandbox, "checkpointed"), first)
    _, third = upload(node, held(sandbox, "checkpointed"), first)
    blobs.prune_blobs()
    assert set(Blob.objects.filter(pk__in=[first, second, third]).values_list("pk", flat=True)) == {
        first,
        third,
    }
    gone = as_node(node).post("/node/v1/parts/", {"digests": [first, second]}).json()
    assert gone == {"digests": [second]}


def test_a_lost_node_costs_only_the_work_since_the_last_stored_checkpoint(node, running, schedule):
    sandbox = running(checkpoint_every="1m")
    name = held(sandbox, "checkpointed")
    HeldState.objects.update(taken_at=Node.objects.get().heartbeat_at - timedelta(seconds=42))
    _, stored = upload(node, name)
    late = held(sandbox, "checkpointed")
    assert order(node, sandbox).json()["lease_seconds"]
    reports.give_up_on_node(changes.locked(sandbox))
    assert "about 42s of work is lost" in sandbox.events.get(reason="FromCheckpoint").message
    upload(node, late)
    now = fresh(sandbox)
    assert (now.state, now.saved.state["machine"], now.checkpoint) == ("Pending", stored, {})
    schedule()
    assert report(sandbox, "running").checkpoint["state"]["machine"] == stored


def test_a_restart_forgets_the_checkpoint(node, running):
    sandbox = running(checkpoint_every="1m", restart_policy="Always", command=["true"])
    upload(node, held(sandbox, "checkpointed"))
    late = held(sandbox, "checkpointed")
    report(sandbox, "exited", exit_code=0)
    upload(node, late)
    assert fresh(sandbox).checkpoint == {}


@pytest.mark.django_db(transaction=True)
def test_uploads_that_never_end_do_not_pile_up_in_the_store(node, running):
    sandbox = running(checkpoint_every="1m")
    abandoned = held(sandbox, "checkpointed")
    for part in (superseded := blob("superseded"), reused := blob("reused")):
        stored_states.link_part(sandbox, part)
    newer, calls = held(sandbox, "checkpointed"), as_node(node)
    assert calls.post(f"/node/v1/held/{abandoned}/blobs/?all", {"digests": []}).status_code == 410
    assert calls.post(f"/node/v1/held/{newer}/blobs/?all", {"digests": [reused]}).status_code == 200
    blobs.prune_blobs()
    assert list(Blob.objects.filter(pk__in=[superseded, reused])) == [Blob(pk=reused)]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_part_that_arrives_after_its_sandbox_has_ended_is_not_kept(node, running, is_deleted):
    sandbox = running()
    pause_sandbox(CLUSTER, sandbox)
    uploader = fresh(sandbox)
    report(sandbox, "lost")
    if is_deleted:
        delete(sandbox)
    stored_states.link_part(uploader, part := blob("late"))
    assert blobs.unreferenced().filter(pk=part).exists()


def test_a_node_hears_of_what_it_holds_and_is_not_deleted_while_it_can_upload_that(node, running):
    name = leave(idle(running(idle_after=5, on_idle="Pause")))
    assert as_node(node).post("/node/v1/heartbeat/", {"usage": {}, "snapshots": []}).json()["held"] == [name]
    Node.objects.update(certificate="joined")
    with pytest.raises(Conflict):
        node_actions.delete_node(CLUSTER, node)
