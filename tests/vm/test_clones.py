"""Sandboxes share a snapshot, and yet each is a machine of its own."""

import hashlib
import os
import time
from pathlib import Path

from tests.support.waiting import until

IDENTITY = """
head -c 16 /dev/urandom | od -An -tx1
cat /proc/sys/kernel/random/boot_id /etc/machine-id /sys/class/net/eth0/address
hostname; hostname -I | cut -d' ' -f1
"""


def memory_file(cluster, sandbox):
    qemu = cluster.qemu(sandbox)
    (mapping,) = [it for it in qemu.memory_maps() if it.path.endswith("/memory")]
    return Path(f"/proc/{qemu.pid}/root{mapping.path}"), mapping


def test_clones_differ_in_randomness_and_identity(cluster):
    clones = [cluster.create(node_name="node-1") for _ in range(3)]
    answers = [cluster.shell(clone, IDENTITY).splitlines() for clone in clones]
    assert [len(set(column)) for column in zip(*answers, strict=True)] == [3] * 6
    assert [answer[-2:] for answer in answers] == [[it["name"], it["address"]] for it in clones]
    assert len({memory_file(cluster, clone)[0].stat().st_ino for clone in clones}) == 1


def test_a_clone_knows_the_time(cluster):
    sandbox, before = cluster.create(), time.time()
    guest = float(cluster.shell(sandbox, "date +%s.%N"))
    assert before - 1 < guest < time.time() + 1


def test_base_has_its_tools_and_its_user(cluster):
    script = "id -un; pwd; sudo id -un; type -p git curl pip; python3 -c 'import venv, ensurepip'"
    expected = ["user", "/home/user", "root", "/usr/bin/git", "/usr/bin/curl", "/usr/bin/pip"]
    assert cluster.shell(cluster.create(), script).split() == expected


def test_what_one_clone_does_reaches_no_other(cluster):
    """Freed memory matters too: QEMU would punch it out of the file that all clones share."""
    busy = cluster.create(node_name="node-1")
    file = memory_file(cluster, busy)[0]
    digest = hashlib.sha256(file.read_bytes()).digest()
    cluster.shell(busy, "sudo rm /usr/bin/git; echo mine > note; head -c 200M /dev/zero > /dev/shm/ballast")
    filled = memory_file(cluster, busy)[1].anonymous
    cluster.shell(busy, "rm /dev/shm/ballast")
    until(lambda: memory_file(cluster, busy)[1].anonymous < filled - (100 << 20))
    assert hashlib.sha256(file.read_bytes()).digest() == digest
    assert cluster.shell(busy, "cat note") == "mine"
    assert cluster.shell(cluster.create(node_name="node-1"), "ls /usr/bin/git; ls") == "/usr/bin/git"


def test_qemu_is_confined(cluster):
    qemu = cluster.qemu(sandbox := cluster.create())
    status = dict(line.split(":\t") for line in Path(f"/proc/{qemu.pid}/status").read_text().splitlines())
    assert (status["Seccomp"], int(status["CapEff"], 16)) == ("2", 0)
    assert 0 not in qemu.uids()
    file = memory_file(cluster, sandbox)[0]
    assert file.stat().st_mode & 0o222 == 0
    descriptors = [it for it in Path(f"/proc/{qemu.pid}/fd").iterdir() if os.readlink(it).endswith("/memory")]
    assert [it.lstat().st_mode & 0o600 for it in descriptors] == [0o400]


def test_a_new_size_gets_a_snapshot_and_exact_limits(cluster):
    def states():
        snapshots = cluster.call("GET", "templates/base/")["snapshots"]
        return [(it["node"], it["state"]) for it in snapshots if (it["cpus"], it["memory"]) == (2, "256Mi")]

    assert states() == []
    sandbox = cluster.submit(node_name="node-2", limits={"cpu": "1500m", "memory": "80Mi", "disk": "100Mi"})
    until(lambda: states() == [("node-2", "Building")])
    cluster.reaches(sandbox, "Running")
    until(lambda: states() == [("node-2", "Ready")])
    assert cluster.shell(sandbox, "nproc; cat /sys/fs/cgroup/cpu.max").split() == [
        "2",
        "150000",
        "100000",
    ]
    assert cluster.execute(sandbox, "python3", "-c", "b'x' * (100 << 20)")["exit_code"] == 137

    full = cluster.execute(
        sandbox, "sh", "-c", "head -c 70M /dev/zero > fits && head -c 40M /dev/zero > more"
    )
    assert "No space left" in full["stderr"]
    upload = cluster.api.put(f"sandboxes/{sandbox['id']}/files/?path=fits", content=bytes(8 << 20))
    assert (upload.status_code, upload.json()["code"]) == (507, "disk_full")
    assert cluster.shell(sandbox, "stat -c %s fits; ls -A | grep -c upload || true").split() == [
        str(70 << 20),
        "0",
    ]


def test_a_disk_can_be_larger_than_the_templates(cluster):
    sandbox = cluster.create(limits={"disk": "50Gi"})
    assert 47 << 30 < int(cluster.shell(sandbox, "df -B1 --output=size / | tail -1")) <= 50 << 30


def test_the_agent_needs_nothing_from_the_image(cluster):
    sandbox = cluster.create()
    cluster.shell(
        sandbox, "sudo rm -r /usr/bin/python3* /usr/lib/python3.11/asyncio /usr/lib/python3.11/encodings"
    )
    assert cluster.shell(sandbox, "echo still here") == "still here"
    assert (
        cluster.api.get(f"sandboxes/{sandbox['id']}/files/?path=/etc/hostname").text == f"{sandbox['name']}\n"
    )
