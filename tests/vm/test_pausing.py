"""Work that loses its place is paused, and carries on from the same instruction."""

import hashlib
import time

import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import until
from tests.vm.counter import Counter, change

STRAND = """
from apps.sandboxes.models import Sandbox
old = Sandbox.objects.get(name="old")
old.saved_state["state"]["platform"]["qemu"] = "QEMU 1.0"
old.save()
"""


def test_a_preempted_sandbox_goes_on_counting(cluster):
    cluster.call("POST", "priority-classes/", {"name": "interactive", "value": 10})
    wish = {"requests": {"disk": "101Gi"}, "node_name": "node-1"}
    counter = Counter(cluster, **wish)
    high = cluster.create(**wish, priority_class="interactive")
    cluster.reaches(counter.sandbox, "Pending", reason="Unschedulable")
    assert not cluster.qemus(counter.sandbox)
    cluster.delete(high)
    counter.assert_it_carries_on(generation=2)


def test_a_drain_moves_a_sandbox_with_its_state(cluster):
    cluster.cli("cordon", "node-2")
    counter = Counter(cluster, name="mover", limits={"disk": "8Gi"})
    cluster.cli("uncordon", "node-2")
    neighbour = cluster.create(node_name="node-2")
    assert b"default/mover would move to node-2" in cluster.cli("drain", "node-1", "--dry-run").stdout
    assert not cluster.call("GET", "nodes/node-1/")["cordoned"]
    try:
        said = cluster.cli("drain", "node-1", check=True).stdout.decode().splitlines()
    finally:
        cluster.cli("uncordon", "node-1")
    assert said[-2:] == ["default/mover is running on node-2", "node/node-1 drained"]
    counter.assert_it_carries_on(node="node-2")
    address = cluster.get(counter.sandbox)["address"]
    assert cluster.shell(counter.sandbox, "hostname -I").split()[0] == address != neighbour["address"]

    # And back, through a taint: now from a snapshot that node-2 had to fetch.
    cluster.cli("taint", "nodes", "node-2", "down:NoExecute", check=True)
    try:
        counter.assert_it_carries_on(node="node-1")
    finally:
        cluster.cli("taint", "nodes", "node-2", "down-", check=True)


@pytest.mark.long
def test_ten_cycles_with_a_restart_lose_no_byte(tmp_path):
    with Cluster(tmp_path / "home") as cluster:
        sandbox, written = cluster.create(), b""
        for cycle in range(10):
            piece = hashlib.sha256(bytes([cycle])).hexdigest() * 1000
            cluster.shell(sandbox, "tee -a on-disk >> /dev/shm/in-memory", stdin=piece)
            written += piece.encode()
            paused = change(cluster, sandbox, "pause")
            assert paused["state"] == "Paused"
            assert paused["saved_bytes"] < (512 << 20) / 3
            if cycle == 4:
                cluster.stop()
                cluster.start()
                assert cluster.get(sandbox)["state"] == "Paused"
            assert change(cluster, sandbox, "resume")["state"] == "Running"
            before = time.time()
            clock, *sums = cluster.shell(
                sandbox, "echo $EPOCHREALTIME; md5sum on-disk /dev/shm/in-memory"
            ).splitlines()
            assert before - 1 < float(clock) < time.time() + 1
            assert [line.split()[0] for line in sums] == [hashlib.md5(written).hexdigest()] * 2
        cluster.delete(sandbox)


def test_an_attached_command_outlives_its_caller(cluster):
    sandbox = cluster.create()
    with cluster.spawn_cli(
        "exec", sandbox["name"], "--", "sh", "-c", "mkfifo go; echo up; cat go; touch done"
    ) as caller:
        assert caller.stdout.readline() == b"up\n"
        assert cluster.cli("pause", sandbox["name"]).returncode == 0
        assert b"is being paused" in caller.stderr.read()
    assert b"is Paused, not Running" in cluster.cli("exec", sandbox["name"], "--", "true").stderr
    assert cluster.cli("resume", sandbox["name"]).returncode == 0
    cluster.shell(sandbox, "echo > go; until [ -e done ]; do sleep 0.1; done")


def test_a_failed_pause_leaves_it_running(cluster):
    counter, uploads = Counter(cluster), cluster.home / "control/uploads"
    uploads.rename(away := uploads.with_name("away"))
    try:
        refused = cluster.cli("pause", counter.sandbox["name"])
    finally:
        away.rename(uploads)
    assert b"The store cannot take it" in refused.stderr
    counter.assert_it_carries_on(reason="PauseFailed", generation=1)
    assert [change(cluster, counter.sandbox, verb)["state"] for verb in ("pause", "resume")] == [
        "Paused",
        "Running",
    ]
    counter.assert_it_carries_on()


def test_a_damaged_state_is_reported_and_never_loaded(cluster):
    counter, states = Counter(cluster), cluster.home / "control/states"
    for verb in ("pause", "resume"):  # Puts the template's own files in the store.
        change(cluster, counter.sandbox, verb)
    earlier = set(states.glob("*/*"))
    change(cluster, counter.sandbox, "pause")
    memory = max(set(states.glob("*/*")) - earlier, key=lambda it: it.stat().st_size)
    sound = memory.read_bytes()
    memory.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    (copy,) = cluster.home.glob(f"nodes/*/parts/{memory.name}")
    copy.unlink()  # Or its node would not need the store's.
    refused = change(cluster, counter.sandbox, "resume")
    assert (refused["state"], refused["reason"]) == ("Paused", "ResumeFailed")
    assert "The saved state is damaged" in refused["message"]
    memory.write_bytes(sound)
    change(cluster, counter.sandbox, "resume")
    counter.assert_it_carries_on()


@pytest.mark.parametrize(("on_term", "exit_code"), [("echo goodbye; exit 5", 5), ("echo goodbye", None)])
def test_terminate_sends_sigterm_and_waits_only_so_long(cluster, on_term, exit_code):
    command = ["bash", "-c", f"trap '{on_term}' TERM; echo ready; while :; do sleep 1; done 2>/dev/null"]
    grace = 200 if exit_code else 5
    sandbox = cluster.create(command=command, on_eviction="Terminate", grace_period=grace, node_name="node-1")
    until(lambda: cluster.api.get(f"sandboxes/{sandbox['id']}/logs/").text)
    cluster.cli("taint", "nodes", "node-1", "down:NoExecute", check=True)
    try:
        cluster.reaches(sandbox, "Failed", reason="Tainted", exit_code=exit_code)
    finally:
        cluster.cli("taint", "nodes", "node-1", "down-", check=True)
    assert cluster.api.get(f"sandboxes/{sandbox['id']}/logs/").text == "ready\ngoodbye\n"


def test_a_worker_that_dies_in_a_pause_loses_nothing(cluster):
    counter = Counter(cluster, node_name="node-1")
    cluster.shell(counter.sandbox, "head -c 100M /dev/zero > /dev/shm/ballast")
    worker = cluster.worker("node-1")
    cluster.call("POST", f"sandboxes/{counter.sandbox['id']}/pause/")
    folder = cluster.home / "nodes/node-1/sandboxes" / counter.sandbox["id"]
    until(lambda: len(list(folder.glob("part-*"))) > 1, interval=0.005)
    worker.kill()
    cluster.reaches(counter.sandbox, "Paused")
    change(cluster, counter.sandbox, "resume")
    counter.assert_it_carries_on()


@pytest.mark.long
def test_a_state_keeps_its_cpu_and_one_that_no_node_can_load_boots_from_its_disk(tmp_path):
    with Cluster(tmp_path / "home", "--guest-cpu=Nehalem,+movbe") as cluster:
        command = ["sh", "-c", "echo started >> starts; exec sleep infinity"]
        sandbox, other = cluster.create(name="old", command=command, limits={"disk": "5Gi"}), cluster.create()
        cluster.shell(sandbox, "echo unsynced > kept; sudo rm /usr/bin/git; touch /dev/shm/in-memory")
        cluster.shell(sandbox, "echo 10.1.1.1 mine | tee -a /etc/hosts /etc/resolv.conf", user="root")
        change(cluster, sandbox, "pause")
        cluster.manage(STRAND)
    with Cluster(tmp_path / "home") as cluster:
        cluster.reaches(other, "Running")
        assert cluster.shell(other, "grep -owE 'movbe|avx2' /proc/cpuinfo") == "movbe"
        cluster.delete(other)

        refused = cluster.cli("resume", "old", "--wait-timeout=0.1")
        until(lambda: "could not load the paused state" in cluster.get(sandbox)["message"])
        assert (refused.returncode, "resume --from-disk" in cluster.get(sandbox)["suggestion"]) == (1, True)
        cluster.cli("resume", "old", "--from-disk", check=True)
        check = (
            "cat kept; test ! -e /usr/bin/git -a ! -e /dev/shm/in-memory; df -BG --output=size / | tail -1"
        )
        assert cluster.shell(sandbox, f"set -e; {check}").split() == ["unsynced", "5G"]
        assert cluster.shell(sandbox, "grep -ch mine /etc/hosts /etc/resolv.conf").split() == ["1", "1"]
        until(lambda: cluster.shell(sandbox, "cat starts") == "started\nstarted")

        # From then on it pauses like any other, also where its own snapshot has to be fetched.
        cluster.shell(sandbox, "echo new > /dev/shm/in-memory")
        assert [change(cluster, sandbox, verb)["state"] for verb in ("pause", "resume")] == [
            "Paused",
            "Running",
        ]
        assert cluster.shell(sandbox, "cat kept /dev/shm/in-memory") == "unsynced\nnew"
        cluster.delete(sandbox)
