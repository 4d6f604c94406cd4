"""Starting and stopping whole clusters. These run beside the shared one, so two homes run at once."""

import os
import shlex
import shutil
import signal
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import psutil
import pytest

from cubeweb.home import cache_folder
from tests.support.cluster import CHECKOUT, Cluster
from tests.support.internet import MACHINE, World
from tests.support.waiting import until

ORDINARY_UID = 65534


def alive(processes):
    living = []
    for process in processes:
        try:
            living += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
        except psutil.NoSuchProcess:
            continue
    return living


def host_network():
    return sorted(os.listdir("/sys/class/net")), Path("/proc/net/route").read_text()


def test_stopping_leaves_nothing_and_starting_again_carries_on(shared_cluster, tmp_path):
    network, mounts = host_network(), Path("/proc/mounts").read_text()
    with Cluster(tmp_path / "home", "--node-sandboxes=1") as cluster:
        running, waiting = cluster.create(command=["sh", "-c", "echo hello; sleep 1000"]), cluster.submit()
        until(lambda: cluster.api.get(f"sandboxes/{running['id']}/logs/").text)
        secret = cluster.shell(running, "head -c 9 /dev/urandom | base64 | tee /dev/shm/secret")
        assert shared_cluster.api.get("nodes/", headers=cluster.headers).status_code == 401
        second_up = cluster.cli("up", "--port=0")
        assert b"A cluster or a node already runs in" in second_up.stderr
        assert (cluster.home / "env").exists()

        processes, token, sockets = cluster.processes(), cluster.token, cluster.sockets
        assert cluster.stop(signal.SIGINT) == 0
        assert alive(processes) == []
        assert (host_network(), Path("/proc/mounts").read_text()) == (network, mounts)
        assert not any(
            path.exists()
            for path in (sockets, cluster.home / "env", *cluster.home.glob("nodes/*/sandboxes/*/disk*"))
        )
        assert "Traceback" not in cluster.log
        assert "killing it" not in cluster.log

        cluster.start()
        assert cluster.token == token
        assert "Snapshotted" not in cluster.log
        cluster.reaches(running, "Running")
        assert cluster.shell(running, "cat /dev/shm/secret") == secret
        assert cluster.api.get(f"sandboxes/{running['id']}/logs/").text == "hello\n"
        cluster.delete(running)
        cluster.reaches(waiting, "Running")

        processes, sockets = cluster.processes(), cluster.sockets
        cluster.stop(signal.SIGKILL)
        until(lambda: not alive(processes))
        cluster.start()
        assert not sockets.exists()
        cluster.reaches(waiting, "Failed", reason="NodeRestarted")
        assert cluster.shell(cluster.create(), "echo again") == "again"


def as_ordinary_user(folder):
    """A prefix that drops root, in a mount namespace where that user has what `scripts/setup` would grant."""
    if os.geteuid() != 0:
        return []
    steps = [
        "mount -t tmpfs -o mode=755 tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200",
        f"echo {ORDINARY_UID}:600000:65536 > /dev/net/ids",
        "mount --bind /dev/net/ids /etc/subuid && mount --bind /dev/net/ids /etc/subgid",
    ]
    for needed in (CHECKOUT, folder):
        if closed := [it for it in needed.parents if not it.stat().st_mode & 0o001]:
            quoted, top = shlex.quote(str(needed)), shlex.quote(str(closed[-1]))
            steps.append(f"cd {quoted} && mount -t tmpfs -o mode=755 tmpfs {top} && mkdir -p {quoted}")
            steps.append(f"mount --no-canonicalize --bind /proc/self/cwd {quoted} && cd /")
    steps.append(f'exec setpriv --reuid={ORDINARY_UID} --regid={ORDINARY_UID} --clear-groups "$@"')
    return ["unshare", "--mount", "sh", "-c", " && ".join(steps), "sh"]


def test_an_ordinary_user_needs_no_root(shared_cluster, tmp_path):
    shutil.copytree(
        cache_folder(),
        tmp_path / "cubeweb",
        symlinks=True,
        copy_function=shutil.copy2,
        ignore=shutil.ignore_patterns(".*", "docker-*", "interpreter-*", "test-*"),
    )
    if os.geteuid() == 0:
        for path in (tmp_path, *tmp_path.rglob("*")):
            os.lchown(path, ORDINARY_UID, ORDINARY_UID)
    variables = {"XDG_CACHE_HOME": tmp_path, "HOME": tmp_path, "PATH": "/usr/bin:/bin"}
    with (
        World(tmp_path) as world,
        Cluster(
            tmp_path / "home", inside=world.as_user, prefix=as_ordinary_user(tmp_path), **variables
        ) as cluster,
    ):
        sandbox = cluster.create()
        cluster.shell(sandbox, "sudo id -u > /dev/shm/note")
        for command in ("pause", "resume"):
            cluster.cli(command, sandbox["name"], check=True)
        assert cluster.shell(sandbox, "cat /dev/shm/note") == "0"
        assert all(0 not in process.uids() for process in cluster.processes())
        assert "CapEff:\t0000000000000000" in Path(f"/proc/{cluster.qemu(sandbox).pid}/status").read_text()
        assert cluster.shell(sandbox, "curl -s public.test") == f"hello {MACHINE}"
        assert cluster.execute(sandbox, "curl", MACHINE)["exit_code"] == 7
        processes = cluster.processes()
        cluster.stop(signal.SIGKILL)
        until(lambda: not alive(processes))
    shutil.rmtree(cluster.sockets)
    shutil.rmtree(tmp_path / "cubeweb")


@pytest.mark.long
def test_a_sandbox_that_cannot_be_paused_is_named_when_the_cluster_stops(tmp_path):
    with Cluster(tmp_path / "home") as cluster:
        sandbox = cluster.create(name="doomed")
        shutil.rmtree(cluster.home / "control/uploads")
        assert cluster.stop() == 0
        assert (
            f"Sandbox doomed ({sandbox['id']}) could not be paused, and ends. The store cannot" in cluster.log
        )
        cluster.start()
        cluster.reaches(sandbox, "Failed", reason="NodeShutdown")
        assert [it["reason"] for it in cluster.events(sandbox)].count("PauseFailed") == 3


def test_files_in_the_working_folder_hide_no_module(shared_cluster, tmp_path):
    (folder := tmp_path / "work").mkdir()
    for name in {*sys.stdlib_module_names, *packages_distributions(), "apps", "cubeweb"}:
        (folder / f"{name.replace('/', '')}.py").write_text("raise SystemExit(f'{__file__} was imported')")
    program = [Path(sys.executable).with_name("cubeweb")]
    with Cluster(tmp_path / "home", "--nodes=0", program=program, cwd=folder) as cluster:
        cluster.set_pool(0, 0)
        cluster.reaches(cluster.submit(), "Pending", reason="Unschedulable")
    assert "was imported" not in cluster.log
