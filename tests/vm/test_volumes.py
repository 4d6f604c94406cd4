"""Volumes outlive sandboxes, and those on one node share them."""

import pytest

from tests.support.waiting import until
from tests.vm.counter import change

DATA = {"mounts": [{"volume": "data", "path": "/data"}]}


@pytest.fixture
def volume(cluster):
    cluster.call("POST", "volumes/", {"name": "data", "size": "64Mi"})
    yield
    cluster.delete_all()
    cluster.call("DELETE", "volumes/data/")
    until(lambda: not list(cluster.home.glob("nodes/*/volumes/*")))
    assert not cluster.processes("qemu-system", "volume-")


pytestmark = pytest.mark.usefixtures("volume")


def test_it_outlives_a_sandbox_and_pulls_the_next_to_its_node(cluster):
    # Its file is never closed or synced.
    writer = cluster.create(
        **DATA, node_name="node-2", command=["sh", "-c", "exec > /data/log; echo kept; exec sleep 999"]
    )
    cluster.shell(
        writer, "until [ -s /data/log ]; do sleep 0.1; done; sudo install -o 123 -m 600 /dev/null /data/own"
    )
    assert cluster.api.delete("volumes/data/").status_code == 409
    cluster.delete(writer)
    assert not cluster.processes("qemu-system", "volume-")
    reader = cluster.create(**DATA)
    assert reader["node"] == "node-2"
    assert cluster.shell(reader, "cd /data; ls; cat log; stat -c '%u %a' own") == "log\nown\nkept\n123 600"

    full = cluster.execute(reader, "dd", "if=/dev/zero", "of=/data/big", "bs=1M", "count=80", "conv=fsync")
    assert "No space left on device" in full["stderr"]


def test_sandboxes_share_it_with_locks_and_one_may_only_read(cluster):
    first, second = (cluster.create(**DATA) for _ in range(2))
    cluster.shell(first, "mkdir /data/public; echo hello > /data/public/note; touch /data/lock")
    assert cluster.shell(second, "cat /data/public/note") == "hello"
    cluster.shell(
        first,
        "flock /data/lock sh -c 'touch held; sleep 999' >&- 2>&- & until [ -e held ]; do sleep 0.1; done",
    )
    assert cluster.execute(second, "flock", "-n", "/data/lock", "true")["exit_code"] == 1

    mounts = [
        {"volume": "data", "path": "/srv/www", "sub_path": "public", "read_only": True},
        {"path": "/scratch"},
    ]
    guest = cluster.create(mounts=mounts)
    assert cluster.shell(guest, "cat /srv/www/note; touch /scratch/x") == "hello"
    attempt = cluster.execute(
        guest, "sudo", "sh", "-c", "mount -o remount,bind,rw /srv/www && touch /srv/www/x"
    )
    assert "touch: cannot touch '/srv/www/x': Read-only file system" in attempt["stderr"]

    stranger = cluster.create(node_name=first["node"])
    ask = "import socket; print(socket.create_connection(('10.210.0.1', 20490)).recv(1))"
    answer = cluster.execute(stranger, "python3", "-c", ask)
    assert answer["stdout"] == "b''\n" or "ConnectionResetError" in answer["stderr"]


def test_an_open_file_survives_a_pause_a_new_worker_and_a_dead_server(cluster):
    script = "exec 3> /data/counted; while ((++n)); do echo $n >&3; sync /data/counted; sleep 0.1; done"
    sandbox = cluster.create(**DATA, command=["bash", "-c", script], node_name="node-1")

    def assert_it_counts_on():
        def numbers():
            return [int(it) for it in cluster.shell(sandbox, "cat /data/counted").split()]

        before = len(numbers())
        until(lambda: len(numbers()) > before + 2)
        assert (now := numbers()) == list(range(1, len(now) + 1))

    cluster.shell(sandbox, "until [ -s /data/counted ]; do sleep 0.1; done")
    change(cluster, sandbox, "pause")
    cluster.create(node_name="node-1")  # Takes its address.
    assert change(cluster, sandbox, "resume")["address"] != sandbox["address"]
    assert_it_counts_on()

    cluster.processes("qemu-system", "volume-")[0].kill()
    assert_it_counts_on()

    cluster.worker("node-1").kill()
    until(lambda: cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json={"command": ["true"]}).is_success)
    assert_it_counts_on()
    assert cluster.get(sandbox)["generation"] == 2


def test_a_drain_names_the_volume_that_holds_it_up(cluster):
    sandbox = cluster.create(**DATA, name="db", node_name="node-1")
    try:
        held = cluster.cli("drain", "node-1", "--timeout=2")
        assert b"default/db is held by the volume data" in held.stdout
        assert (held.returncode, cluster.get(sandbox)["state"]) == (1, "Running")
        cluster.cli("drain", "node-1", "--force", check=True)
        cluster.reaches(sandbox, "Pending")
    finally:
        cluster.cli("uncordon", "node-1")
    cluster.reaches(sandbox, "Running")
    cluster.shell(sandbox, "touch /data/back")


def test_a_volume_whose_file_is_gone_is_not_made_anew(cluster):
    cluster.delete(cluster.create(**DATA))
    next(cluster.home.glob("nodes/*/volumes/*")).unlink()
    sandbox = cluster.submit(**DATA)
    until(lambda: any("is gone from the node" in event["message"] for event in cluster.events(sandbox)))
