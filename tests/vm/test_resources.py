"""Requests, limits and classes of service at run time."""

import os
import subprocess
from pathlib import Path

import pytest

from cubenode.host import cgroups
from tests.support.cluster import Cluster
from tests.support.waiting import until

HOG = "import time; ballast = b'x' * ({} << 20); print('full', flush=True); time.sleep(9999)"
# That takes a capability, which even root may lack.
MAY_PROTECT = (
    subprocess.run(["sh", "-c", "echo -1 > /proc/self/oom_score_adj"], capture_output=True).returncode == 0
)


def host_cgroup(cluster, sandbox):
    """The weight in thousandths of a CPU, and the quota in microseconds."""
    (folder,) = cgroups.find_parent().glob(f"cubeweb-*/sandbox-{sandbox['id']}-*")
    assert (folder / "cgroup.procs").read_text().split() == [str(cluster.qemu(sandbox).pid)]
    if (folder / "cpu.max").exists():
        return int((folder / "cpu.weight").read_text()) * 10, int((folder / "cpu.max").read_text().split()[0])
    return int((folder / "cpu.shares").read_text()) * 1000 // 1024, int(
        (folder / "cpu.cfs_quota_us").read_text()
    )


def test_a_request_is_a_weight_and_a_limit_a_quota_or_the_node_says_why_not(cluster):
    sandbox = cluster.create(requests={"cpu": "250m"}, limits={"cpu": "500m"})
    said = cluster.call("GET", f"nodes/{sandbox['node']}/")["cpu_enforcement"]
    try:
        parent = cgroups.find_parent()
    except cgroups.NoCgroups:
        assert said.startswith("none: this user may not make cgroups")
        assert "has no CPU weights" in cluster.log
        return
    assert said.startswith("cgroup v")
    pattern = f"cubeweb-*/sandbox-{sandbox['id']}-*"
    until(lambda: any((it / "cgroup.procs").read_text() for it in parent.glob(pattern)))
    assert host_cgroup(cluster, sandbox) == (250, 60_000)
    cluster.delete(sandbox)
    assert not list(parent.glob(pattern))


def test_cgroup_v2_in_a_guest_that_has_it(cluster):
    sandbox = cluster.create()
    script = (
        Path(cgroups.__file__).read_text()
        + """
group = Cgroups(find_parent() / "node")
group.create(2000)
group.confine("vm", os.getpid(), 250, 500)
print(group.version, *((group.folder / "vm" / it).read_text().strip() for it in ("cpu.weight", "cpu.max")))
print(Path("/proc/self/cgroup").read_text(), end="")
group.relax("vm")
print((group.folder / "vm/cpu.max").read_text())
"""
    )
    said = cluster.shell(sandbox, "sudo python3 -", stdin=script)
    assert said.splitlines() == ["2 25 60000 100000", "0::/node/vm", "max 100000"]


@pytest.mark.parametrize(
    ("wish", "qos", "score"),
    [
        ({"limits": {"cpu": 1, "memory": "512Mi"}}, "Guaranteed", -997 if MAY_PROTECT else 0),
        ({"requests": {"memory": "512Mi"}}, "Burstable", 875),
        ({"default_requests": False}, "BestEffort", 1000),
    ],
)
def test_the_class_of_service_says_whom_the_host_kills_first(cluster, wish, qos, score):
    sandbox = cluster.create(**wish)
    assert sandbox["qos"] == qos
    file = Path(f"/proc/{cluster.qemu(sandbox).pid}/oom_score_adj")
    until(lambda: int(file.read_text()) == score)


def test_the_agent_outlives_a_command_that_takes_too_much_and_a_fork_bomb(cluster):
    sandbox = cluster.create(limits={"memory": "128Mi"})
    assert cluster.execute(sandbox, "python3", "-c", HOG.format(300))["exit_code"] == 137
    bomb = "trap '' CHLD; bomb() { bomb | bomb & }; bomb 2>/dev/null; sleep 999"
    with cluster.spawn_cli("exec", sandbox["id"], "--", "bash", "-c", bomb) as caller:
        counters = f"sandboxes/{sandbox['id']}/files/?path=/sys/fs/cgroup/pids.events"
        until(lambda: cluster.api.get(counters).text != "max 0\n")
        assert cluster.api.get(counters).is_success
        caller.kill()
    assert cluster.shell(sandbox, "echo alive") == "alive"


def test_freed_memory_returns_to_the_host(cluster):
    sandbox = cluster.create()
    qemu = cluster.qemu(sandbox)

    def own_mib():
        pages = qemu.memory_info()
        return (pages.rss - pages.shared) >> 20

    with cluster.spawn_cli("exec", sandbox["id"], "--", "python3", "-c", HOG.format(300)) as caller:
        assert caller.stdout.readline() == b"full\n"
        full = own_mib()
        caller.kill()
    until(lambda: own_mib() < full - 200)


def test_a_node_under_pressure_evicts_whoever_exceeds_its_request(tmp_path):
    quick = {"CUBEWEB_HEARTBEAT_SECONDS": 0.5, "CUBEWEB_PRESSURE_SECONDS": 1000}
    with Cluster(tmp_path / "home", "--node-memory=450Mi", "--node-disk=150Mi", **quick) as cluster:
        cluster.call("POST", "priority-classes/", {"name": "high", "value": 10})
        modest = cluster.create(requests={"memory": "200Mi", "disk": "50Mi"})
        greedy = cluster.create(priority_class="high")
        writer = cluster.create(priority_class="high", requests={"memory": "100Mi"}, on_eviction="Terminate")

        def conditions():
            return cluster.call("GET", "nodes/node-1/")["conditions"]

        assert conditions() == []
        # A caller who stayed attached would wait for its resume.
        cluster.shell(greedy, 'setsid python3 -c "$HOG" &> /dev/null &', env={"HOG": HOG.format(330)})
        assert "memory-pressure" in cluster.reaches(greedy, "Pending", reason="Unschedulable")["suggestion"]
        assert any("was low on memory" in event["message"] for event in cluster.events(greedy))
        assert conditions() == ["MemoryPressure"]

        fill = ["dd", "if=/dev/urandom", "of=fill", "bs=1M", "count=200", "oflag=direct"]
        cluster.api.post(f"sandboxes/{writer['id']}/exec/", json={"command": fill})
        assert "was low on disk" in cluster.reaches(writer, "Failed", reason="NodePressure")["message"]
        assert (conditions(), cluster.get(modest)["state"]) == (["MemoryPressure", "DiskPressure"], "Running")
        cluster.delete_all()


@pytest.mark.long
def test_starts_wait_for_a_saturated_node_but_not_for_ever(cluster):
    burners = [cluster.create(node_name="node-1") for _ in range(3 * os.cpu_count() + 2)]
    for burner in burners:
        cluster.shell(
            burner,
            "setsid bash -c 'until [ -e /dev/shm/go ]; do sleep 1; done; while :; do :; done' &>/dev/null &",
        )
    for burner in burners:
        cluster.shell(burner, ": > /dev/shm/go")
    until(lambda: cluster.call("GET", "nodes/node-1/")["conditions"] == ["CpuSaturated"])
    late = cluster.reaches(cluster.submit(node_name="node-1"), "Pending", reason="CpuSaturated")
    assert cluster.create()["node"] == "node-2"
    cluster.reaches(late, "Running")
    cluster.delete_all()
    until(lambda: not cluster.call("GET", "nodes/node-1/")["conditions"])
