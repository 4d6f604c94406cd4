import pytest

from apps.common.errors import Forbidden
from apps.sandboxes.actions import pools
from apps.sandboxes.models import Blob, Template, TemplateVersion
from cubespec.messages import SnapshotStatus
from tests.control.conftest import caller
from tests.control.test_nodes import as_node
from tests.support.fakes import BASE_KEY, change_node, fake_node, heartbeat, set_quota, submit, where

POOL = "/api/v1/templates/base/pool/"


def with_spares(name, count):
    size = {"cpus": 1, "memory": 512 << 20, "disk": 4 << 30}
    status = SnapshotStatus(template="base", key=BASE_KEY, state="Ready", spares=count, **size)
    heartbeat(node := fake_node(name), snapshots=[status])
    return node


def wishes(node):
    reply = as_node(node).send("heartbeat/", {"usage": {}, "snapshots": []}).json()
    return {it["template"]["name"]: (it["least"], it["most"]) for it in reply["pools"]}


def test_nodes_with_spares_are_preferred_until_those_are_spoken_for(schedule):
    with_spares("warm", 2), with_spares("cold", 0)
    sandboxes = [submit(cpu="500m") for _ in range(3)]
    schedule()
    assert [where(it)[1] for it in sandboxes] == ["warm", "warm", "cold"]
    assert sandboxes[0].decisions.get().explanation["leaders"][0]["scores"]["WarmPool"] == 100


def test_a_spare_of_another_size_is_no_reason(schedule):
    with_spares("warm", 2), with_spares("cold", 0)
    sandbox = submit(limits={"memory": "2Gi"})
    schedule()
    assert "WarmPool" not in sandbox.decisions.get().explanation["leaders"][0]["scores"]


def test_a_claim_is_held_to_the_quota():
    with_spares("warm", 2)
    set_quota(sandboxes=0)
    with pytest.raises(Forbidden):
        submit()


def test_operators_set_the_bounds(api):
    node = fake_node("n1")
    assert wishes(node) == {"base": (2, 8)}
    assert caller("dev", role="admin").put(POOL, {"max": 9}).status_code == 403
    assert "min must not be above max" in api.put(POOL, {"min": 2, "max": 1}).json()["message"]
    assert api.put(POOL, {"min": 1, "max": 3}).json()["pool_max"] == 3
    assert api.put("/api/v1/templates/base/", {"name": "base", "description": "new"}).status_code == 200
    assert wishes(node) == {"base": (1, 3)}
    change_node(node, cordoned=True)
    assert wishes(node) == {}


def test_a_node_fetches_only_the_images_of_its_own_pools():
    image, node = Blob.objects.create(pk="a" * 64, size=1).pk, fake_node("n1")
    template = Template.objects.create(name="own", limits={}, accelerator="kvm", pool_max=1)
    TemplateVersion.objects.create(template=template, number=1, state="Ready", image=image)
    assert "own" not in wishes(node)
    assert as_node(node).get(f"/node/v1/pools/blobs/{image}/").status_code == 404


def test_a_pool_gives_a_project_nothing_outside_its_quota(api):
    member, own = caller("dev", role="member"), {"name": "own", "env": {"A": "b"}}
    assert member.post("/api/v1/templates/", own).status_code == 201
    api.put("/api/v1/templates/own/pool/", {"max": 2})
    assert member.put("/api/v1/templates/own/", own | {"description": "new"}).status_code == 200
    assert member.put("/api/v1/templates/own/", own | {"limits": {"memory": "64Gi"}}).status_code == 403
    rehearses = {it.template.name: it.rehearses for it in pools.DesiredPools().of(fake_node("n1"))}
    assert rehearses == {"base": True, "own": False}
