"""Spare clones, and what becomes of them."""

import time
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.qemus import sandbox_of
from tests.support.waiting import until
from tests.vm.conftest import QUICK_HEARTBEATS

IDENTITY = "hostname; cat /etc/machine-id; head -c 16 /dev/urandom | md5sum; echo $OWN"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    home = tmp_path_factory.mktemp("pools") / "home"
    with Cluster(home, "--node-memory=2Gi", "--node-sandboxes=4", **QUICK_HEARTBEATS) as cluster:
        yield cluster


@pytest.fixture
def cluster(small):
    small.set_pool(2, 2)
    until(lambda: small.spares() == len(small.processes("qemu-system")) == 2)
    yield small
    small.delete_all()


def spare_qemus(cluster):
    return {it for it in cluster.processes("qemu-system") if not sandbox_of(it)}


def is_from_pool(cluster, sandbox):
    return any("from its warm pool" in it["message"] for it in cluster.events(sandbox))


def test_a_claimed_clone_becomes_its_own_and_is_never_reused(cluster):
    waiting = spare_qemus(cluster)
    sandboxes = [cluster.create(env={"OWN": word}, limits={"disk": "8Gi"}) for word in ("one", "two")]
    assert {cluster.qemu(it) for it in sandboxes} == waiting
    answers = [cluster.shell(it, IDENTITY).splitlines() for it in sandboxes]
    assert [len(set(column)) for column in zip(*answers, strict=True)] == [2] * 4
    assert [it[0] for it in answers] == [it["name"] for it in sandboxes]
    assert int(cluster.shell(sandboxes[0], "df -BG --output=size / | tail -1").strip("G")) == 8
    assert abs(float(cluster.shell(sandboxes[0], "date +%s")) - time.time()) < 30
    inside = Path(f"/proc/{cluster.qemu(sandboxes[0]).pid}/root/run/cubeweb/libvirt/run/qemu")
    until(lambda: any(f'id="{sandboxes[0]["id"]}"' in it.read_text() for it in inside.glob("spare-*.xml")))

    cluster.shell(sandboxes[0], "touch mine")
    cluster.delete_all()
    assert not any(it.is_running() for it in waiting)
    until(lambda: cluster.spares() == 2)
    later = cluster.create()
    assert cluster.shell(later, "ls; echo $OWN") == ""
    assert is_from_pool(cluster, later)


def test_a_claimed_clone_outlasts_its_worker_and_a_pause(cluster):
    sandbox = cluster.create()
    cluster.shell(sandbox, "echo kept > /dev/shm/note")
    until(lambda: cluster.spares() == len(spare_qemus(cluster)) == 2)
    qemu, unclaimed = cluster.qemu(sandbox), spare_qemus(cluster)
    cluster.worker("node-1").kill()
    until(lambda: not any(it.is_running() for it in unclaimed))
    until(lambda: cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json={"command": ["true"]}).is_success)
    assert cluster.qemu(sandbox) == qemu
    for verb in ("pause", "resume"):
        cluster.call("POST", f"sandboxes/{sandbox['id']}/{verb}/", wait=True)
    assert cluster.shell(sandbox, "cat /dev/shm/note") == "kept"


@pytest.mark.parametrize("fillers", [[{}] * 4, [{"requests": {"memory": "2Gi"}}]], ids=["slots", "memory"])
def test_spares_give_way_and_come_back(cluster, fillers):
    sandboxes = [cluster.create(**wish) for wish in fillers]
    until(lambda: not spare_qemus(cluster))
    assert {it["reason"] for each in sandboxes for it in cluster.events(each)} == {
        "Created",
        "Scheduled",
        "Started",
    }
    cluster.delete_all()
    until(lambda: cluster.spares() == 2)


def test_a_pool_follows_demand_within_its_bounds(cluster):
    cluster.end_pool()
    cluster.set_pool(1, 3)
    until(lambda: cluster.spares() == 1)
    for _ in range(4):
        cluster.delete(cluster.create())
    until(lambda: cluster.spares() == 3)


def test_a_spare_that_dies_is_replaced_and_a_cordon_ends_the_pool(cluster):
    for qemu in (killed := spare_qemus(cluster)):
        qemu.kill()
    until(lambda: len(spare_qemus(cluster) - killed) == 2)
    cluster.said("cordon", "node-1")
    until(lambda: not spare_qemus(cluster))
    cluster.said("uncordon", "node-1")


@pytest.mark.long
def test_a_start_command_stands_still_until_its_clone_is_claimed(cluster):
    script = "while :; do hostname >> /tmp/seen; sleep 0.1; done"
    cluster.said("build", "ticking", "--run", "touch /built", "--start", script)
    cluster.said("pool", "ticking", "--min=1", "--max=1")
    until(lambda: cluster.spares("ticking") == 1, 300)
    sandbox = cluster.create(template="ticking")
    assert is_from_pool(cluster, sandbox)
    until(lambda: sandbox["name"] in cluster.shell(sandbox, "cat /tmp/seen"))
    assert set(cluster.shell(sandbox, "cat /tmp/seen").split()) == {"ticking", sandbox["name"]}
    cluster.said("pool", "ticking", "--max=0")
