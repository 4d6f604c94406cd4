"""Sandboxes that reach each other."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.manifests import manifest, pod_spec
from tests.support.peers import SERVING, answers, on, serving
from tests.support.waiting import until

PORTS = [
    {"port": 80, "targetPort": "main"},
    {"port": 81, "targetPort": 7000, "protocol": "UDP"},
    {"port": 82},
]


def test_a_service_and_a_private_network_open_only_what_they_name(cluster):
    service = cluster.call(
        "POST", "services/", {"name": "cache", "selector": {"app": "cache"}, "ports": PORTS}
    )
    cluster.api.post("projects/", json={"name": "third"})
    fields = {"labels": {"app": "cache"}, "port_names": {"main": 7000}, "private_network": "lab"}
    server = serving(cluster, "store", **fields)
    elsewhere = next(it for it in ("node-1", "node-2") if it != server["node"])
    near = cluster.create(**on(server["node"]), private_network="lab", network={"allow": ["192.0.2.1"]})
    far, stranger = cluster.create(**on(elsewhere)), cluster.create(project="third", private_network="lab")
    names = ["cache:80", "cache.default:80", "cache.default.svc.cluster.local:80", "cache:81/udp"]
    closed = ["cache:82", "cache:7001", "absent.default.svc.cluster.local:80"]
    assert answers(cluster, far, *names, *closed) == ["store"] * 4 + ["refused", "refused", "unknown"]
    assert answers(cluster, near, *names, "store:7001", "store:7000/udp", "store:9") == ["store"] * 6 + [
        "refused"
    ]
    own_address = cluster.shell(near, "getent hosts store").split()[0]
    by_address = [f"{service['address']}:80", f"{own_address}:7001", f"{server['address']}:7000"]
    assert answers(cluster, far, *by_address[:2]) == ["store", "refused"]
    assert answers(cluster, stranger, names[2], *by_address) == ["unknown", *["refused"] * 3]
    cluster.call("PUT", f"sandboxes/{near['id']}/network/", {"offline": True})
    assert answers(cluster, near, names[2], *by_address[:2]) == ["unknown", "refused", "refused"]

    # With nowhere to go, it waits in the queue, and so does a connection to it.
    cluster.delete(near)
    cluster.delete(stranger)
    cluster.said("cordon", elsewhere)
    try:
        with cluster.spawn_cli("drain", server["node"]), ThreadPoolExecutor() as pool:
            cluster.reaches(server, "Pending")
            waiting = pool.submit(answers, cluster, far, "cache:80")
            until(lambda: cluster.shell(far, "ss -Ht state syn-sent"))
            cluster.said("uncordon", elsewhere)
            assert waiting.result() == ["store"]
    finally:
        cluster.said("uncordon", "node-1", "node-2")
    cluster.said("delete", "service", "cache")


@pytest.mark.long
def test_a_stateful_set_has_ordered_replicas_with_names_and_volumes(cluster):
    container = {
        "command": SERVING["command"],
        "readinessProbe": SERVING["probes"]["readiness"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    spec = {
        "serviceName": "db",
        "replicas": 2,
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod_spec(container)},
        "volumeClaimTemplates": [
            {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}
        ],
    }
    headless = {"clusterIP": "None", "selector": {"app": "db"}, "ports": [{"port": 7000}]}
    objects = json.dumps([manifest("Service", "db", headless), manifest("StatefulSet", "db", spec)]).encode()
    cluster.said("apply", "-f", "-", stdin=objects)
    try:
        cluster.said("rollout", "status", "sts/db")
        first, caller = cluster.get({"id": "db-0"}), cluster.create()
        targets = ["db-0.db:7000", "db-1.db.default.svc.cluster.local:7000", "db-1.db:7001"]
        assert answers(cluster, caller, *targets) == ["db-0", "db-1", "refused"]
        assert len(cluster.shell(caller, "getent hosts db").split("\n")) == 2
        cluster.shell(first, "echo kept > /data/file; echo in-memory > /dev/shm/file")
        cluster.said("drain", "--force", "--timeout=150s", first["node"])
        cluster.said("uncordon", first["node"])
        assert cluster.shell(cluster.reaches(first, "Running"), "cat /dev/shm/file") == "in-memory"
        cluster.said("rollout", "restart", "sts/db")
        cluster.said("rollout", "status", "sts/db", timeout=400)
        assert (again := cluster.get({"id": "db-0"}))["id"] != first["id"]
        assert cluster.shell(again, "cat /data/file") == "kept"
        cluster.said("scale", "sts/db", "--replicas=1")
        until(lambda: cluster.api.get("sandboxes/db-1/").status_code == 404)
    finally:
        cluster.said("uncordon", "node-1", "node-2")
        cluster.said("delete", "-f", "-", stdin=objects)
    cluster.said("delete", "volumes", "data-db-0", "data-db-1")


@pytest.mark.long
def test_a_connection_resumes_a_sleeper_and_outlasts_the_nodes_worker(cluster):
    ports = [{"port": 7000}]
    cluster.call("POST", "services/", {"name": "nap", "selector": {"app": "nap"}, "ports": ports})
    server = serving(cluster, "sleeper", labels={"app": "nap"}, auto_resume=True, **on("node-1"))
    caller = cluster.create(**on("node-2"))
    cluster.said("pause", server["id"])
    assert answers(cluster, caller, "nap:7000") == ["sleeper"]
    cluster.worker("node-1").kill()
    assert answers(cluster, caller, *["nap:7000"] * 30) == ["sleeper"] * 30
    cluster.said("delete", "service", "nap")
