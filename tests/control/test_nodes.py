from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.test import Client
from django.utils import timezone

from apps.nodes.actions import mark_silent_nodes, register
from apps.nodes.models import JoinToken, Node, Taint
from apps.scheduling.actions.evictions import enforce_taints
from cubespec.messages import PROTOCOL_VERSION
from cubespec.tls import Identity
from tests.support.fakes import (
    BASE_KEY,
    change_node,
    fake_node,
    fresh,
    heartbeat,
    registration,
    report,
    submit,
)


def as_node(node):
    client = Client(headers={"Authorization": f"Bearer {node.token}"})
    client.send = lambda path, body: client.post(f"/node/v1/{path}", body, content_type="application/json")
    return client


def test_a_node_is_shown_with_what_it_reported(api):
    snapshot = {
        "template": "base",
        "key": BASE_KEY,
        "cpus": 1,
        "memory": 512 << 20,
        "disk": 4 << 30,
        "state": "Ready",
    }
    heartbeat(fake_node("n1", labels={"disk": "ssd"}), usage={"cpu": 250}, snapshots=[snapshot])
    node = api.get("/api/v1/nodes/n1/").json()
    assert (node["state"], node["accelerator"], node["usage"]["cpu"]) == ("Ready", "tcg", "250m")
    standard = {"kubernetes.io/hostname": "n1", "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    assert node["labels"] == standard | {"disk": "ssd"}
    assert "gateway_secret" not in node
    (state,) = api.get("/api/v1/templates/base/").json()["snapshots"]
    assert (state["node"], state["memory"], state["state"]) == ("n1", "512Mi", "Ready")


def test_a_silent_node_is_not_ready_until_it_speaks():
    silent, _ = fake_node("silent"), fake_node("heard")
    Node.objects.filter(pk=silent.pk).update(heartbeat_due_at=timezone.now())
    mark_silent_nodes()
    assert dict(Node.objects.values_list("name", "ready")) == {"silent": False, "heard": True}
    heartbeat(silent)
    assert Node.objects.get(pk=silent.pk).ready


def test_registering_again_keeps_what_operators_set():
    node = fake_node("n1", labels={"old": "1"})
    change_node(node, labels={"team": "red"}, taints=[{"key": "a", "effect": "NoSchedule"}], cordoned=True)
    node = register(node, registration("n1", labels={"new": "2"}))
    assert {key for key in node.labels if "/" not in key} == {"team", "new"}
    assert (node.cordoned, node.taints.count()) == (True, 1)


def test_a_taint_that_stays_keeps_its_age():
    node, first = fake_node("n1"), {"key": "a", "effect": "NoExecute"}
    change_node(node, taints=[first])
    added_at = Taint.objects.get().added_at
    change_node(node, taints=[first, {"key": "b", "effect": "NoSchedule"}])
    assert Taint.objects.get(key="a").added_at == added_at


def test_a_node_speaks_only_for_itself(api, schedule):
    owner, other = fake_node("owner"), fake_node("other")
    sandbox = submit(node_name="owner", env={"KEY": "secret"})
    schedule()
    route = f"sandboxes/{sandbox.pk}/"
    assert as_node(owner).get(f"/node/v1/{route}").json()["spec"]["env"] == {"KEY": "secret"}
    assert as_node(other).get(f"/node/v1/{route}").status_code == 204
    assert as_node(other).send(route, {"generation": 1, "outcome": "lost"}).status_code == 409
    reply = as_node(other).send("heartbeat/", {"usage": {}, "snapshots": []}).json()
    assert [it["template"]["name"] for it in reply.pop("pools")] == ["base"]
    assert reply.pop("trust") == []
    assert reply == {"assignments": [], "deleted_volumes": [], "held": [], "allocatable": other.allocatable}
    assert as_node(owner).get("/api/v1/sandboxes/").status_code == 401
    assert api.get(f"/node/v1/{route}").status_code == 401
    assert fresh(sandbox).state == "Starting"


def test_what_a_node_says_is_bounded(schedule):
    client, sandbox = as_node(fake_node("n1")), submit()
    schedule()
    assert client.send("heartbeat/", {"usage": {"cpu": -1}, "snapshots": []}).status_code == 400
    client.send(f"sandboxes/{sandbox.pk}/", {"generation": 1, "outcome": "lost", "message": "x\0" * 50_000})
    assert fresh(sandbox).message == "x" * 4000


def test_a_node_of_another_version_is_told_so():
    response = as_node(fake_node("n1")).send("registration/", registration("n1", protocol=99).model_dump())
    assert response.status_code == 409
    assert "version 99" in response.json()["message"]


def test_deleting_a_node_in_use_names_its_users(api, schedule):
    node, sandbox = fake_node("n1"), submit("tenant")
    schedule()
    assert "still running" in api.delete("/api/v1/nodes/n1/").json()["message"]
    heartbeat(node, ready=False)
    refusal = api.delete("/api/v1/nodes/n1/")
    assert refusal.status_code == 409
    assert "in use by tenant" in refusal.json()["message"]
    report(sandbox, "lost")
    assert api.delete("/api/v1/nodes/n1/").status_code == 204
    assert (fresh(sandbox).state, fresh(sandbox).node) == ("Failed", None)


@pytest.mark.parametrize(("version", "verdict"), [("0", "too old"), (str(PROTOCOL_VERSION + 1), "too new")])
def test_every_call_of_a_node_of_another_version_says_which_to_upgrade(version, verdict):
    headers = {"Authorization": f"Bearer {fake_node('n1').token}", "CubeWeb-Protocol": version}
    for route in ("heartbeat", "join"):
        assert verdict in Client().post(f"/node/v1/{route}/", headers=headers).json()["message"]


def join(api, certificate=None, *, expired=False, **wish):
    secret = api.post("/api/v1/join-tokens/", wish).json()["token"].partition(".")[0]
    if expired:
        JoinToken.objects.update(expires_at=timezone.now())
    application = {"name": "far", "certificate": certificate or Identity.generate("far").certificate}
    return as_node(SimpleNamespace(token=secret)).send("join/", application)


def test_a_join_needs_a_fresh_token_and_a_certificate(api):
    assert join(api, expired=True).status_code == 401
    assert join(api, "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----").json()[
        "fields"
    ].keys() == {"certificate"}
    assert not Node.objects.exists()
    assert join(api, name="chosen").json()["name"] == "chosen"


def test_a_node_that_joins_again_loses_its_old_credentials_and_is_not_waited_for_for_ever(api, running):
    old = SimpleNamespace(token=join(api).json()["token"])
    heartbeat(register(Node.objects.get(), registration("far")))
    sandbox = running()
    assert join(api).status_code == 409
    assert join(api, name="far").status_code == 200
    assert as_node(old).get(f"/node/v1/sandboxes/{sandbox.pk}/").status_code == 401
    Taint.objects.update(added_at=timezone.now() - timedelta(seconds=301))
    enforce_taints()
    assert fresh(sandbox).reason == "NodeLost"


@pytest.mark.parametrize(
    ("wish", "seconds"),
    [
        ({}, None),
        ({"restart_policy": "Always"}, 330),
        ({"restart_policy": "Always", "node_name": "far"}, None),
        ({"restart_policy": "Always", "tolerations": [{"operator": "Exists"}]}, None),
    ],
)
def test_a_node_is_told_when_a_sandbox_could_start_elsewhere(api, running, wish, seconds):
    node = SimpleNamespace(token=join(api).json()["token"])
    heartbeat(register(Node.objects.get(), registration("far")))
    assert as_node(node).get(f"/node/v1/sandboxes/{running(**wish).pk}/").json()["replaced_after"] == seconds
