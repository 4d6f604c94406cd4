import pytest

from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict, Invalid
from apps.nodes.actions import delete_node
from apps.sandboxes.models import Volume
from tests.control.conftest import caller
from tests.control.test_nodes import as_node
from tests.support.fakes import delete, fake_node, fresh, heartbeat, report, submit, volume, where


def mounting(*names):
    return {"mounts": [{"volume": name, "path": f"/{name}"} for name in names]}


def test_sandboxes_that_share_a_new_volume_all_go_to_one_node(schedule):
    for number in range(4):
        fake_node(f"n{number}")
    volume("data")
    sandboxes = [submit(cpu=1, **mounting("data")) for _ in range(5)]
    schedule()
    assert [where(it) for it in sandboxes] == [("Starting", Volume.objects.get().node.name)] * 4 + [
        ("Pending", None)
    ]
    assert "3 node(s) didn't match PersistentVolume's node affinity" in fresh(sandboxes[-1]).message


def test_its_size_is_set_aside_until_its_node_has_erased_it(api, schedule):
    node, big = fake_node("n1"), volume("big", 600 << 30)
    volume("second", 600 << 30)
    first, sharer, second = (submit(**mounting(name)) for name in ("big", "big", "second"))
    schedule()
    assert [fresh(it).state for it in (first, sharer, second)] == ["Starting", "Starting", "Pending"]
    assert "Insufficient ephemeral-storage" in fresh(second).message

    assert first.name in api.delete("/api/v1/volumes/big/").json()["message"]
    for sandbox in (first, sharer):
        report(delete(sandbox), "stopped")
    assert api.delete("/api/v1/volumes/big/").status_code == 204
    assert api.post("/api/v1/volumes/", {"name": "big", "size": "1Gi"}).status_code == 201

    def told_to_erase(*present):
        reply = as_node(node).send(
            "heartbeat/", {"usage": {}, "snapshots": [], "volumes": dict.fromkeys(present, 1)}
        )
        schedule()
        return reply.json()["deleted_volumes"]

    assert (told_to_erase(big.pk, "unknown"), fresh(second).state) == ([big.pk], "Pending")
    assert (told_to_erase("unknown"), fresh(second).state) == ([], "Starting")


def test_refusals(api, running):
    nodes = [fake_node("n1"), fake_node("n2")]
    for name, node in zip("ab", nodes, strict=True):
        volume(name)
        report(delete(running(node_name=node.name, **mounting(name))), "stopped")
    with pytest.raises(Invalid, match="a is on n1, b is on n2"):
        submit(**mounting("a", "b"))
    with pytest.raises(Invalid, match="no volume 'c'"):
        submit(**mounting("c"))
    heartbeat(nodes[0], ready=False)
    with pytest.raises(Conflict, match="n1 is in use by a"):
        delete_node(CLUSTER, nodes[0])
    assert api.post("/api/v1/volumes/", {"name": "a", "size": "1Gi"}).status_code == 409
    assert "must be from 1Mi" in api.post("/api/v1/volumes/", {"name": "c", "size": "100m"}).json()["message"]
    stranger = caller("stranger", "other", role="member")
    assert stranger.post("/api/v1/sandboxes/", mounting("a")).status_code == 400
    assert stranger.get("/api/v1/volumes/").json()["results"] == []


@pytest.mark.parametrize(
    "mount", [{"path": "data"}, {"path": "//"}, {"path": "/a/.."}, {"path": "/a", "sub_path": "x/../.."}]
)
def test_a_mount_stays_within_bounds(mount):
    with pytest.raises(Invalid, match="must be a"):
        submit(mounts=[mount])
