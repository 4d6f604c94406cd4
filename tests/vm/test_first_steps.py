"""What the README tells a newcomer to do."""

import json
import platform
import signal
import stat
import subprocess

import httpx
import psutil
import yaml

from tests.support.waiting import until


def sandboxes(cluster):
    return cluster.call("GET", "sandboxes/")["results"]


def test_sourcing_the_env_file_is_enough_to_run_a_command(cluster):
    script = '. "$1" && cubeweb run base -- uname -r'
    shell = subprocess.run(
        ["sh", "-c", script, "sh", cluster.home / "env"], env={"PATH": "/bin"}, input=b"", capture_output=True
    )
    assert (shell.returncode, shell.stderr) == (0, b"")
    assert shell.stdout.decode().strip().endswith("-cloud-amd64")
    assert shell.stdout.decode().strip() != platform.release()
    assert sandboxes(cluster) == []


def test_up_says_how_to_get_in_and_keeps_secrets_to_itself(cluster):
    assert f"Console   {cluster.url}/" in cluster.log
    for name in ("env", "admin-password"):
        assert stat.S_IMODE((cluster.home / name).stat().st_mode) == 0o600
    for secret in (cluster.token, (cluster.home / "admin-password").read_text().strip()):
        assert secret not in cluster.log
        assert not cluster.processes(secret)


def test_only_loopback_is_listened_on(cluster):
    listening = [
        it
        for process in cluster.processes()
        for it in process.net_connections()
        if it.status == psutil.CONN_LISTEN
    ]
    for_nodes = cluster.call("POST", "join-tokens/", {})["url"]
    peers = "from apps.services.models import Peer; print(*Peer.objects.values_list('port', flat=True))"
    ports = [
        *map(int, cluster.manage(peers).split()),
        *(httpx.URL(it).port for it in (cluster.url, for_nodes)),
    ]
    assert {tuple(it.laddr) for it in listening} == {("127.0.0.1", port) for port in ports}
    assert httpx.get(f"{cluster.url}/readyz", trust_env=False).status_code == 200


def test_nodes_say_what_they_have(cluster):
    nodes = until(
        lambda: [it for it in cluster.call("GET", "nodes/")["results"] if it["usage"]["memory"] != "0"]
    )
    assert [it["name"] for it in nodes] == ["node-1", "node-2"]
    for node in nodes:
        assert node["allocatable"] == {
            "cpu": "2",
            "memory": "4Gi",
            "ephemeral-storage": "200Gi",
            "pods": "110",
        }
        assert {"kvm": "It uses KVM", "tcg": "It uses emulation"}[node["accelerator"]] in cluster.log
        assert ("base", "512Mi", "Ready") in [
            (it["template"], it["memory"], it["state"]) for it in node["templates"]
        ]


def test_run_passes_input_both_outputs_and_the_status(cluster):
    result = cluster.cli(
        "run", "base", "-e", "A=b,c", "--", "sh", "-c", "cat; echo $A >&2; exit 7", stdin=b"\xff in"
    )
    assert (result.returncode, result.stdout, result.stderr) == (7, b"\xff in", b"b,c\n")


def test_run_deletes_its_sandbox_when_it_is_terminated(cluster):
    with cluster.spawn_cli("run", "base", "--", "sh", "-c", "echo up; sleep 1000") as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert sandboxes(cluster) == []


def test_run_says_why_it_waits(cluster):
    result = cluster.cli("run", "base", "--requests=cpu=3", "--wait-timeout=3s", "--", "true")
    assert result.returncode == 1
    assert b"0/2 nodes are available: 2 Insufficient cpu" in result.stderr
    assert sandboxes(cluster) == []


def test_a_sandbox_that_stays_is_managed_as_with_kubectl(cluster):
    def out(*arguments):
        result = cluster.cli(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    assert (
        out("run", "web", "--image=base", "-l", "app=web", "--", "sleep", "1000") == "sandbox/web created\n"
    )
    assert out("exec", "web", "--", "hostname") == "web\n"
    row = out("get", "po", "-l", "app=web", "-o", "wide").splitlines()[1]
    assert row.split()[:3] == ["web", "1/1", "Running"]
    assert json.loads(out("get", "sandbox/web", "-o", "json"))["spec"]["command"] == ["sleep", "1000"]
    assert yaml.safe_load(out("get", "sandboxes", "-l", "app=db", "-o", "yaml"))["items"] == []
    assert out("label", "po", "web", "tier=front", "app-") == "sandbox/web labeled\n"
    assert out("extend", "web", "1h") == "sandbox/web extended\n"
    described = out("describe", "sandbox", "web")
    assert all(text in described for text in ("tier=front", "NodeResourcesFit=", "1h left", "Started"))
    assert "web" in out("describe", "nodes")
    for kind in ("no", "templates", "events", "profiles", "ns", "tokens"):
        assert len(out("get", kind, "-o", "wide").splitlines()) > 1
    assert out("delete", "po", "web") == "sandbox/web deleted\n"
    assert b"web is gone" in cluster.cli("get", "po", "web").stderr


def test_an_oversized_body_is_refused_before_it_is_read(cluster):
    for body in (b" " * (2 << 20), iter([b" " * (1 << 20)] * 2)):
        response = httpx.post(f"{cluster.url}/api/v1/sandboxes/", content=body, trust_env=False)
        assert (response.status_code, response.json()["code"]) == (413, "too_large")
    chunked = cluster.api.post("sandboxes/", content=iter([b'{"name":', b'"chunked"}']))
    assert chunked.json()["name"] == "chunked"
