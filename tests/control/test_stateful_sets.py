"""Stateful sets, and the older kinds that are read as deployments."""

import pytest

from apps.deployments.actions import stateful_sets
from apps.deployments.models import StatefulSet
from apps.sandboxes.actions import pausing
from apps.sandboxes.models import Sandbox, Volume
from cubespec.export import as_manifest
from tests.support.fakes import fake_node, fresh, report, set_quota, start_all, vacate
from tests.support.manifests import apply, claim, deployment, manifest, pod_spec


def stateful_set(version="1", **spec):
    container = {
        "env": [{"name": "V", "value": version}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    fields = {"replicas": 3, "serviceName": "db", "volumeClaimTemplates": [claim()], **spec}
    return deployment("db", container, **fields) | {"kind": "StatefulSet"}


def replicas():
    return {it.name: it for it in Sandbox.objects.exclude(state="Deleted").order_by("name")}


@pytest.fixture
def steps(schedule):
    """Acts as the nodes until nothing is left to do. Returns what was made and removed, round by round."""
    fake_node("n1")

    def run():
        done = []
        while True:
            stateful_sets.sweep()
            now = replicas().values()
            made, leaving = ([it for it in now if it.state == state] for state in ("Pending", "Terminating"))
            if not (made or leaving):
                return done
            done.append(" ".join([*(f"+{it.name}" for it in made), *(f"-{it.name}" for it in leaving)]))
            schedule()
            start_all()
            for sandbox in leaving:
                vacate(sandbox)

    return run


def test_replicas_come_upwards_and_go_downwards_one_at_a_time(api, steps):
    apply(api, stateful_set())
    assert steps() == ["+db-0", "+db-1", "+db-2"]
    assert replicas()["db-1"].volume_names == {"data-db-1"}
    apply(api, stateful_set("2"))
    assert steps() == ["-db-2", "+db-2", "-db-1", "+db-1", "-db-0", "+db-0"]
    made = api.get("/api/v1/stateful-sets/db/").json()
    assert (made["state"], made["updated_replicas"]) == ("Complete", 3)
    assert apply(api, as_manifest("stateful-sets", made)) == ["unchanged"]
    api.patch("/api/v1/stateful-sets/db/", {"replicas": 1})
    assert steps() == ["-db-2", "-db-1"]
    api.delete("/api/v1/stateful-sets/db/")
    assert (steps(), Volume.objects.filter(deleted=False).count()) == (["-db-0"], 3)


def test_a_partition_keeps_the_lower_replicas_as_they_were(api, steps):
    apply(api, stateful_set(podManagementPolicy="Parallel"))
    assert steps() == ["+db-0 +db-1 +db-2"]
    apply(api, stateful_set("2", updateStrategy={"rollingUpdate": {"partition": 2}}))
    assert steps() == ["-db-2", "+db-2"]
    api.delete("/api/v1/sandboxes/db-0/")
    assert steps() == ["-db-0", "+db-0"]
    assert [it.env["V"] for it in replicas().values()] == ["1", "1", "2"]
    apply(api, stateful_set("3", updateStrategy={"type": "OnDelete"}))
    assert steps() == []


def test_an_evicted_replica_is_paused_and_keeps_its_identity(api, steps, schedule):
    apply(api, stateful_set(replicas=1))
    steps()
    pausing.evict(first := replicas()["db-0"], "Preempted", "")
    assert first.state == "Pausing"
    vacate(first)
    assert (steps(), fresh(first).state, len(replicas())) == (["+db-0"], "Running", 1)


def test_a_corrected_manifest_replaces_a_replica_that_never_became_ready(api, steps):
    apply(api, stateful_set(replicas=1))
    steps()
    report(replicas()["db-0"], "running", ready=False)
    apply(api, stateful_set("2", replicas=1))
    assert steps() == ["-db-0", "+db-0"]


def test_a_full_quota_is_named_and_leaves_no_volume(api, steps):
    set_quota(sandboxes=1)
    apply(api, stateful_set())
    assert (steps(), Volume.objects.count()) == (["+db-0"], 1)
    assert "quota" in StatefulSet.objects.get().message


@pytest.mark.parametrize(
    ("kind", "selector"),
    [
        ("ReplicaSet", {"matchLabels": {"a": "b"}}),
        ("ReplicationController", {"a": "b"}),
        ("ReplicationController", None),
    ],
)
def test_the_older_kinds_are_deployments(api, kind, selector):
    template = {"metadata": {"name": "old", "labels": {"a": "b"}}, "spec": pod_spec()}
    document = manifest(kind, "old", {"replicas": 2, "selector": selector, "template": template})
    assert apply(api, document) + apply(api, document) == ["created", "unchanged"]
    made = api.get("/api/v1/deployments/old/").json()
    assert (made["replicas"], made["selector"]) == (2, {"matchLabels": {"a": "b"}})
