"""Work that loses its place is paused, and carries on from the same instruction."""

import hashlib
import time

import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import until

# Draws a value that only its memory holds, and counts: in memory, in its log, and in an unsynced file.
COUNTER = """
secret=$RANDOM$RANDOM$RANDOM; trap 'echo $secret > /dev/shm/answer' USR1; echo $$ > /dev/shm/pid
while ((++n)); do echo $n; echo $n >> counted; sleep 0.1; done
"""
ASK = "cd /dev/shm; kill -USR1 $(< pid); until [ -s answer ]; do sleep 0.1; done; cat answer; rm answer"


def counted(cluster, sandbox):
    return [int(line) for line in cluster.api.get(f"sandboxes/{sandbox['id']}/logs/").text.splitlines()]


class Counter:
    def __init__(self, cluster, **fields):
        self.cluster, self.sandbox = cluster, cluster.create(command=["bash", "-c", COUNTER], **fields)
        until(lambda: counted(cluster, self.sandbox))
        self.secret = cluster.shell(self.sandbox, ASK)

    def assert_it_carries_on(self, **fields):
        cluster, sandbox = self.cluster, self.sandbox
        cluster.reaches(sandbox, "Running", **fields)
        assert cluster.shell(sandbox, ASK) == self.secret
        before = len(counted(cluster, sandbox))
        until(lambda: len(counted(cluster, sandbox)) > before)
        for numbers in (
            counted(cluster, sandbox),
            list(map(int, cluster.shell(sandbox, "cat counted").split())),
        ):
            assert numbers == list(range(1, len(numbers) + 1))


def change(cluster, sandbox, verb):
    return cluster.call("POST", f"sandboxes/{sandbox['id']}/{verb}/", wait=True, timeout=150)


def test_a_preempted_sandbox_goes_on_counting(cluster):
    cluster.call("POST", "priority-classes/", {"name": "interactive", "value": 10})
    wish = {"requests": {"disk": "101Gi"}, "node_name": "node-1"}
    counter = Counter(cluster, **wish)
    high = cluster.create(**wish, priority_class="interactive")
    cluster.reaches(counter.sandbox, "Pending", reason="Unschedulable")
    assert not cluster.processes("qemu-system", counter.sandbox["id"])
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
    until(lambda: list(cluster.home.glob("nodes/node-1/scratch/*/memory")), interval=0.005)
    worker.kill()
    cluster.reaches(counter.sandbox, "Paused")
    change(cluster, counter.sandbox, "resume")
    counter.assert_it_carries_on()
