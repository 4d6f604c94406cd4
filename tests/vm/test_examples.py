"""Each example does what its first lines say."""

import contextlib
from collections import Counter

import pytest

from tests.support.manifests import EXAMPLES
from tests.support.waiting import until

ONE, TWO = "node-1", "node-2"
# For each name or `app` label, where its sandboxes are. None stands for one that waits.
PLACES = {
    "anti-affinity": {"loner": [ONE, TWO, None]},
    "extended-resource": {"first": [TWO], "second": [None]},
    "host-port": {"porter": [ONE, TWO]},
    "node-affinity": {"choosy": [TWO]},
    "node-selector": {"selected": [TWO], "pinned": [ONE]},
    "pod-affinity": {"cache": [TWO], "worker": [TWO]},
    "taints": {"insider": [TWO], "outsider": [ONE]},
    "topology-spread": {"even": [ONE, ONE, TWO, TWO]},
}


def sandboxes(cluster, **query):
    return cluster.call("GET", "sandboxes/", **query)["results"]


def places(cluster):
    settled = [it for it in sandboxes(cluster) if it["ready"] or it["reason"] == "Unschedulable"]
    return Counter((it["labels"].get("app", it["name"]), it["node"]) for it in settled)


def rolled_out(cluster, name):
    assert cluster.said("rollout", "status", f"deploy/{name}").endswith(" successfully rolled out\n")
    return sandboxes(cluster, owner=f"Deployment/{name}", state="Running")


@contextlib.contextmanager
def applied(cluster, example):
    file = EXAMPLES / f"{example}.yaml"
    cluster.said("apply", "-f", file)
    try:
        yield file
    finally:
        cluster.said("delete", "-f", file, "--ignore-not-found")


@pytest.mark.parametrize("example", PLACES)
@pytest.mark.long
def test_placement(cluster, example):
    def nodes():
        return [
            (it["labels"], it["taints"], it["allocatable"]) for it in cluster.call("GET", "nodes/")["results"]
        ]

    before = nodes()
    with applied(cluster, example):
        wanted = Counter((name, node) for name, listed in PLACES[example].items() for node in listed)
        assert until(lambda: (now := places(cluster)).total() == wanted.total() and now) == wanted
    assert (sandboxes(cluster), nodes()) == ([], before)


@pytest.mark.long
def test_resources(cluster):
    with applied(cluster, "resources"):
        cluster.reaches({"id": "sized"}, "Running", qos="Burstable")
        assert "2 Insufficient memory" in cluster.said("describe", "po", "too-big")


@pytest.mark.long
def test_profile(cluster):
    with applied(cluster, "profile"):
        assert len({it["node"] for it in rolled_out(cluster, "packed")}) == 1


@pytest.mark.long
def test_outside_scheduler(cluster):
    with applied(cluster, "outside-scheduler"):
        cluster.call("POST", "sandboxes/custom/binding/", {"node": TWO})
        cluster.reaches({"id": "custom"}, "Running", node=TWO)


@pytest.mark.long
def test_own_kinds(cluster):
    with applied(cluster, "own-kinds"):
        assert cluster.said("exec", "scratch", "--", "sh", "-c", "echo $TZ $PWD $USER") == "UTC /tmp root\n"


@pytest.mark.long
def test_preemption(cluster):
    def counted():
        return cluster.said("logs", "batch").split()

    with applied(cluster, "preemption-1"):
        until(counted)
        before = counted()
        with applied(cluster, "preemption-2"):
            cluster.reaches({"id": "urgent"}, "Running")
            cluster.reaches({"id": "batch"}, "Pending", reason="Unschedulable")
            assert cluster.cli("logs", "batch").stdout.startswith(b"1\n")  # Its log was saved with it.
        cluster.reaches({"id": "batch"}, "Running", generation=2, restarts=0)
        after = until(lambda: len(now := counted()) > len(before) + 3 and now)
        assert after == [str(it + 1) for it in range(len(after))]


@pytest.mark.long
def test_disruption_budget(cluster):
    cluster.said("cordon", TWO)
    with applied(cluster, "disruption-budget"):
        originals = {it["id"] for it in rolled_out(cluster, "guarded")}
        cluster.said("uncordon", TWO)
        ready = []
        with cluster.spawn_cli("drain", ONE) as drain:
            until(
                lambda: (
                    ready.append(sum(it["ready"] for it in sandboxes(cluster))) or drain.poll() is not None
                )
            )
        cluster.said("uncordon", ONE)
        assert (drain.returncode, min(ready)) == (0, 2)
        assert [(it["node"], it["id"] in originals) for it in rolled_out(cluster, "guarded")] == [
            (TWO, False)
        ] * 3


@pytest.mark.long
def test_volume(cluster):
    with applied(cluster, "volume"):
        writers = rolled_out(cluster, "writer")
        until(lambda: set(cluster.shell(writers[0], "ls /data").split()) == {it["name"] for it in writers})
        assert cluster.said("get", "pvc", "--no-headers").split()[:3] == [
            "shared",
            "Bound",
            writers[1]["node"],
        ]


def test_rollout(cluster):
    def served():
        return [cluster.shell(it, "curl -s localhost:8000") for it in rolled_out(cluster, "web")]

    with applied(cluster, "rollout") as file:
        assert served() == ["one"] * 2
        changed = file.read_bytes().replace(b"value: one", b"value: two")
        assert cluster.said("apply", "-f", "-", stdin=changed) == "deployment/web configured\n"
        counts = []

        def done():
            counts.append((len(now := sandboxes(cluster)), sum(it["ready"] for it in now)))
            return cluster.call("GET", "deployments/web/")["state"] == "Complete"

        until(done, 300)
        assert (max(it[0] for it in counts), min(it[1] for it in counts)) == (3, 2)
        assert served() == ["two"] * 2
        cluster.said("rollout", "undo", "deploy/web")
        assert served() == ["one"] * 2


def test_autoscaler(cluster):
    def count():
        return cluster.call("GET", "deployments/elastic/")["replicas"]

    with applied(cluster, "autoscaler"):
        (first,) = rolled_out(cluster, "elastic")
        cluster.shell(first, "touch busy")
        until(lambda: count() == 2)
        assert "Autoscaled" in cluster.said("describe", "deploy", "elastic")
        cluster.shell(first, "rm busy")
        until(lambda: count() == 1)


def test_every_example_is_tried():
    tried = {*PLACES, *(name.removeprefix("test_").replace("_", "-") for name in globals())}
    assert {it.stem.rstrip("-12") for it in EXAMPLES.iterdir()} <= tried
