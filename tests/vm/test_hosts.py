"""Nodes on other hosts, with a control plane of several processes on PostgreSQL."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from cubespec import tls
from tests.support import fleet as fleets
from tests.support import images
from tests.support.browser import chromium, logged_in, press
from tests.support.faults import Run
from tests.support.fleet import CONTROL, NODE_PORT, REDIS_PASSWORD
from tests.support.peers import answers as answers_of
from tests.support.peers import on, serving
from tests.support.waiting import until


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with fleets.fleet(tmp_path_factory.mktemp("fleet")) as cluster:
        yield cluster


@pytest.fixture
def fleet(hosts):
    yield hosts
    hosts.delete_all()


def answers(cluster, sandbox):
    return cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json={"command": ["true"]}).is_success


def curl(host, *arguments):
    command = [*host.as_root, "curl", "--silent", "--noproxy", "*", "--max-time", "30", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_sandbox_moves_between_hosts_with_its_bytes(fleet):
    sandbox, content = fleet.create(), os.urandom(3 << 20)
    path = f"sandboxes/{sandbox['id']}/files/?path=/dev/shm/data"
    assert fleet.api.put(path, content=content).is_success
    fleet.said("drain", sandbox["node"])
    assert fleet.reaches(sandbox, "Running")["node"] != sandbox["node"]
    fleet.said("uncordon", sandbox["node"])
    assert fleet.api.get(path).content == content
    assert (
        fleet.cli(
            "exec", "-i", sandbox["id"], "--", "sh", "-c", "head -c 2; exit 3", stdin=content
        ).returncode
        == 3
    )

    def measured():
        text = fleet.api.get(f"{fleet.url}/metrics").text
        return {it.name: it.value for family in text_string_to_metric_families(text) for it in family.samples}

    until(lambda: measured()["cubeweb_start_latency_seconds_count"] >= 2)


def test_the_clusters_certificate_is_replaced_under_running_nodes(fleet):
    sandbox, late = fleet.create(**on("a")), fleet.machines["c"]
    old = fleet.call("GET", "cluster-certificate/")["fingerprint"]
    late.stop()
    with fleet.spawn_cli("node", "replace-certificate") as replacing:
        assert b"Waiting for c to trust the new certificate.\n" in iter(replacing.stderr.readline, b"")
        assert (fleet.call("GET", "cluster-certificate/")["fingerprint"], answers(fleet, sandbox)) == (
            old,
            True,
        )
        late.start()
        new = replacing.communicate()[0].split()[-1].decode().rstrip(".")
    assert (replacing.returncode, new != old, new in fleet.said("node", "token")) == (0, True, True)

    def trusts_only_the_new_one(machine):
        stored = json.loads((machine.state / "trust.json").read_text())["certificates"]
        return stored.count("BEGIN") == 1 and tls.fingerprint(stored) == new

    until(lambda: all(map(trusts_only_the_new_one, fleet.machines.values())))
    assert answers(fleet, sandbox)
    fleet.machines["a"].stop()
    fleet.machines["a"].start()
    assert answers(fleet, fleet.create(**on("c")))
    until(lambda: answers(fleet, sandbox))
    until(lambda: all(it["ready"] for it in fleet.call("GET", "nodes/")["results"]))


def test_a_service_leads_from_one_host_to_another(fleet):
    fleet.said("create", "service", "clusterip", "far", "--tcp=80:7000", "--udp=80:7000")
    serving(fleet, "server", labels={"app": "far"}, **on("a"))
    caller = fleet.create(**on("b"))
    assert answers_of(fleet, caller, "far:80", "far:80/udp", "far:7000") == ["server", "server", "refused"]


@pytest.mark.long
def test_an_app_reaches_its_redis_after_that_has_moved_with_its_memory(fleet, tmp_path):
    archive = images.oci_archive(tmp_path / "redis.tar", [images.package_layer("redis", "redis-server")])
    fleet.said("build", "redis", "--archive", archive, timeout=900)
    fleet.said("create", "service", "clusterip", "cache", "--tcp=6379")
    fleet.api.post("projects/", json={"name": "third"})
    app, stranger = fleet.create(template="redis", **on("a")), fleet.create(project="third", **on("a"))
    fleet.said("cordon", "a", "c")
    try:
        command = ["redis-server", "--protected-mode", "no", "--save", ""]
        probes = {"readiness": {"tcpSocket": {"port": 6379}}}
        redis = fleet.submit(template="redis", labels={"app": "cache"}, command=command, probes=probes)
        assert fleet.reaches(redis, "Running", ready=True)["node"] == "b"
        assert fleet.execute(app, "redis-cli", "-h", "cache", "set", "key", "in memory")["stdout"] == "OK\n"
        fleet.said("uncordon", "c")
        fleet.said("drain", "b")
        assert fleet.execute(app, "redis-cli", "-h", "cache", "get", "key")["stdout"] == "in memory\n"
        assert fleet.get(redis)["node"] == "c"
    finally:
        fleet.said("uncordon", "a", "b", "c")
    address = fleet.call("GET", "services/cache/")["address"]
    assert answers_of(fleet, stranger, f"{address}:6379", "cache.default.svc.cluster.local:6379") == [
        "refused",
        "unknown",
    ]


def test_only_the_pinned_ends_can_talk(fleet):
    a, b = fleet.machines["a"], fleet.machines["b"]
    door = f"{CONTROL}:{NODE_PORT}"
    assert curl(a.host, f"http://{door}/node/v1/heartbeat/").returncode != 0
    assert "not the token of a node" in curl(a.host, "-k", f"https://{door}/node/v1/nudges/").stdout
    assert "for CubeWeb's nodes" in curl(a.host, "-k", f"https://{door}/login/").stdout
    # One node's own certificate does not open another's gateway.
    own = json.loads((a.home / "control/membership.json").read_text())["identity"]
    greet = f"""import socket, sys
from cubespec.tls import Identity, pinned_to
context = pinned_to(sys.argv[1], Identity.model_validate_json(sys.stdin.read()))
with context.wrap_socket(socket.create_connection(("{b.address}", 8444))) as gateway:
    try:
        gateway.sendall(b"\\3\\0\\0\\0\\2{{}}")
        print("answered" if gateway.recv(99) else "closed")
    except OSError:
        print("closed")
"""
    theirs = json.loads((b.home / "control/membership.json").read_text())["identity"]["certificate"]
    assert a.host.run(sys.executable, "-c", greet, theirs, stdin=json.dumps(own)) == "closed\n"
    cluster_key = dict(
        zip(
            ("certificate", "key"),
            Run(fleet, 0).sql("SELECT certificate, key FROM nodes_clusteridentity")[0],
            strict=True,
        )
    )
    assert a.host.run(sys.executable, "-c", greet, theirs, stdin=json.dumps(cluster_key)) == "answered\n"

    reach = f"for it in {door} {b.address}:8444; do curl -k -m 20 -o /dev/null https://$it/; echo $?; done"
    control, other_host = fleet.shell(fleet.create(**on("a")), reach).split()
    assert control == "7"  # Refused, where a host of the same network can be reached.
    assert other_host not in ("7", "28")


def test_restarts_of_the_service_and_the_control_plane_leave_vms_running(fleet):
    machine, sandbox = fleet.machines["b"], fleet.create(**on("b"), env={"KEY": "the-sandboxs-secret"})
    (qemu,) = machine.processes("qemu-system")
    for how in (signal.SIGTERM, signal.SIGKILL):
        worker = machine.processes("cubenode.worker")[0]
        machine.stop(how)
        machine.start()
        until(lambda worker=worker: not worker.is_running())
        until(lambda: answers(fleet, sandbox))
    log = fleet.log
    fleet.stop()
    fleet.start()
    until(lambda: answers(fleet, sandbox))
    assert machine.processes("qemu-system") == [qemu]

    lines = [json.loads(it) for it in (log + machine.log).splitlines() if it.startswith("{")]
    assert {it["process"].split("-")[0] for it in lines if it.get("sandbox") == sandbox["id"]} >= {
        "scheduler",
        "web",
        "b",
    }
    everything = [log, machine.log, str(fleet.events(sandbox)), fleet.api.get("audit/?limit=1000").text]
    for root in (fleet.process, machine.service):
        everything += [
            str(it.cmdline()) for it in (psutil.Process(root.pid), *psutil.Process(root.pid).children())
        ]
    everything += [str(it.cmdline()) for it in machine.processes()]
    for secret in (fleet.token, REDIS_PASSWORD, "the-sandboxs-secret", "cwnode_", "cwjoin_", "PRIVATE KEY"):
        assert not [it for it in everything if secret in it], secret


def test_a_node_that_is_cut_off_stops_what_starts_elsewhere(fleet):
    brief = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]
    mover = fleet.create(restart_policy="Always", tolerations=brief)
    machine, stayer = fleet.machines[mover["node"]], fleet.create(**on(mover["node"]))
    until(
        lambda: json.loads((machine.state / "sandboxes" / stayer["id"] / "record.json").read_text())[
            "is_acknowledged"
        ]
    )
    with machine.cut_off():
        until(lambda: fleet.get(mover)["generation"] > mover["generation"])
        assert machine.running_vms() == [stayer["id"]]
        assert len(machine.processes("qemu-system")) == 2
    until(lambda: len(machine.processes("qemu-system")) == 1)
    until(lambda: answers(fleet, stayer) and answers(fleet, mover))


@pytest.mark.long
def test_a_start_does_not_go_on_after_its_node_is_cut_off(fleet):
    brief = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]
    slow = {"postStart": {"exec": {"command": ["sleep", "80"]}}}
    sandbox = fleet.reaches(fleet.submit(lifecycle=slow, tolerations=brief), "Starting")
    machine = fleet.machines[sandbox["node"]]
    until(lambda: machine.running_vms() == [sandbox["id"]])
    with machine.cut_off():
        until(lambda: fleet.get(sandbox)["generation"] > sandbox["generation"])
        assert machine.running_vms() == []
    until(lambda: fleet.call("GET", f"nodes/{machine.name}/")["ready"])


@pytest.mark.long
def test_a_sandbox_that_waits_to_store_its_outputs_stands_still_too(fleet, tmp_path):
    """Its main command has exited, but other processes may still run in it."""
    brief = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]
    task = {"command": ["sh", "-c", "echo kept >/tmp/out"], "outputs": ["/tmp/out"]}
    with contextlib.ExitStack() as outage:
        with fleets.store_down(fleet):
            sandbox = fleet.create(restart_policy="OnFailure", tolerations=brief, **task)
            machine = fleet.machines[sandbox["node"]]
            fleet.shell(sandbox, "until test -s /tmp/out; do sleep 0.1; done")
            fleet.stop()  # Unlike a cut, this never has the sandbox given up.
            outage.callback(fleet.start)
        until(lambda: machine.running_vms() == [])
        assert len(machine.processes("qemu-system")) == 1
    assert fleet.reaches(sandbox, "Succeeded")["generation"] == sandbox["generation"]
    fleet.said("cp", f"{sandbox['id']}:/tmp/out", str(tmp_path))
    assert (tmp_path / "out").read_text() == "kept\n"


@pytest.mark.long
def test_a_checkpoint_outlives_a_node_that_is_wiped_and_joins_again(fleet):
    sandbox = fleet.create(checkpoint_every=2)
    fleet.shell(sandbox, "echo kept >/dev/shm/mark")
    seen = {None, fleet.get(sandbox)["checkpointed_at"]}
    known = len(seen)
    until(lambda: seen.add(fleet.get(sandbox)["checkpointed_at"]) or len(seen) > known + 1)
    (machine := fleet.machines[sandbox["node"]]).destroy()
    machine.join(fleet)
    until(lambda: "FromCheckpoint" in [it["reason"] for it in fleet.events(sandbox)])
    fleet.reaches(sandbox, "Running")
    assert fleet.shell(sandbox, "cat /dev/shm/mark").strip() == "kept"


@pytest.mark.long
def test_faults_break_no_promise(fleet):
    run = Run(fleet, seed=7).carry_out(14)
    assert run.violations == []
    assert run.done["write"] > 0


def test_a_revoked_node_is_cut_off_until_it_joins_again(fleet):
    machine, sandbox = fleet.machines["c"], fleet.create(**on("c"))
    assert b"in use by" in fleet.cli("delete", "node", "c").stderr
    fleet.said("node", "revoke", "c")
    assert not answers(fleet, sandbox)
    until(lambda: not machine.processes("qemu-system"))
    fleet.reaches(sandbox, "Failed", reason="NodeLost")
    machine.stop()
    assert machine.processes() == []

    words = shlex.split(fleet.said("node", "token"))[1:]
    assert "There already is a node c" in machine.cubeweb(*words, "--name=c").stderr
    assert "certificate differs" in machine.cubeweb(*words[:-1], words[-1][:-8] + "0" * 8).stderr
    fleet.said("delete", "node", "c")
    assert machine.cubeweb(*words, "--name=c", "--no-run", "--accelerator=tcg").returncode == 0
    assert "unknown, expired or used" in machine.cubeweb(*words, "--name=d").stderr
    machine.start()
    assert answers(fleet, fleet.create(**on("c")))


@pytest.mark.long
def test_a_joined_node_is_revoked_and_deleted_in_the_console(fleet):
    sandbox = fleet.create(name="resident", **on("b"))
    with chromium(fleet.host) as browser, logged_in(browser, fleet) as page:
        dialog = page.get_by_role("dialog")
        page.goto("/nodes/b/")
        press(page, "Delete")
        press(dialog, "Delete")
        expect(dialog).to_contain_text("in use by")
        press(dialog, "Cancel")
        press(page, "Revoke")
        press(dialog, "Revoke")
        expect(page.locator("h1")).to_have_text("b Not ready")
        fleet.reaches(sandbox, "Failed", reason="NodeLost")
        press(page, "Delete")
        press(dialog, "Delete")
        expect(page.locator(".node h3")).to_have_text(["a", "c"])
