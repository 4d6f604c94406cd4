"""The command line, used as kubectl is."""

import json
from datetime import datetime, timedelta

import yaml

from tests.support.manifests import claim, deployment, pod
from tests.support.waiting import until


def test_a_folder_is_applied_and_what_get_prints_applies_again(cluster, tmp_path):
    context = {"securityContext": {"runAsUser": 4321, "runAsGroup": 55}, "terminationMessagePath": "/end"}
    (tmp_path / "deeper").mkdir()
    (tmp_path / 'a "pod" é.YML').write_text(yaml.safe_dump(pod("p", context)), "utf-16")
    (tmp_path / "b.json").write_text(json.dumps(deployment(replicas=0)))
    (tmp_path / "deeper/c.yaml").write_text(yaml.safe_dump(claim()))
    for stray in ("._b.json", "README.md"):
        (tmp_path / stray).write_bytes(b"\0\5{")

    tried = cluster.cli("apply", "-f", tmp_path, "--dry-run")
    assert tried.stdout == b"pod/p created (dry run)\ndeployment/web created (dry run)\n"
    assert "é.YML:11: spec.containers[0].terminationMessagePath: has no meaning" in tried.stderr.decode()
    assert cluster.said("apply", "-Rf", tmp_path).count(" created\n") == 3
    assert cluster.said("exec", "p", "--", "sh", "-c", "id -u; id -G") == "4321\n55\n"
    for form in ("yaml", "json"):
        printed = cluster.said("get", "all,pvc,no", "-o", form).encode()
        assert cluster.said("apply", "-f", "-", stdin=printed).count(" unchanged\n") == 5
    assert cluster.said("get", "po/p", "deployment.apps/web", "-o", "name") == "sandbox/p\ndeployment/web\n"
    cluster.said("describe", "all,pvc,no,tpl,pc,profiles")
    assert cluster.said("delete", "-Rf", tmp_path).count(" deleted\n") == 3


def test_replicas_are_scaled_and_healed(cluster):
    def replicas():
        cluster.said("rollout", "status", "deployment", "web")
        return cluster.call("GET", "sandboxes/", selector="app=web")["results"]

    cluster.said("apply", "-f", "-", stdin=json.dumps(deployment()).encode())
    assert cluster.said("scale", "deploy/web", "--replicas=2") == "deployment/web scaled\n"
    crashed, deleted = replicas()
    assert cluster.said("get", "deploy", "--no-headers").split()[:4] == ["web", "2/2", "2", "2"]
    cluster.qemu(crashed).kill()
    cluster.said("delete", "po", deleted["name"])
    until(lambda: cluster.get(crashed)["restarts"])
    assert [cluster.shell(it, "echo up") for it in replicas()] == ["up", "up"]

    cluster.said("autoscale", "deploy", "web", "--min=3", "--max=3", "--cpu-percent=50")
    until(lambda: len(replicas()) == 3)
    assert "cpu: <unknown>/50%" in cluster.said("get", "hpa")
    cluster.said("delete", "all", "--all")
    assert cluster.said("get", "all") == ""


def test_a_file_past_the_limit_is_refused_by_the_client_and_by_the_server(cluster):
    padded = json.dumps(pod()).encode().ljust(8 << 20)
    assert cluster.said("apply", "-f", "-", "--dry-run", stdin=padded) == "pod/p created (dry run)\n"
    assert b"limit of 8 MiB" in cluster.cli("apply", "-f", "-", stdin=padded + b" ").stderr
    assert "limit of 8 MiB" in cluster.api.post("apply/", content=padded + b" ").json()["message"]


def test_wait_returns_at_its_goal_and_fails_when_that_is_out_of_reach(cluster):
    until_told = ["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.1; done; exit $(cat /tmp/go)"]
    good, bad = (cluster.submit(name=it, labels={"job": "j"}, command=until_told) for it in ("good", "bad"))
    said = cluster.said("wait", "po", "-l", "job=j", "--for=condition=Ready")
    assert sorted(said.splitlines()) == ["sandbox/bad is Ready", "sandbox/good is Ready"]
    late = cluster.cli("wait", "po/good", "--for=Succeeded", "--timeout=0")
    assert (late.returncode, late.stderr) == (1, b"error: Sandbox good is Running, not Succeeded.\n")

    with cluster.spawn_cli("wait", "po", "good", "bad", "--for=jsonpath={.status.phase}=Succeeded") as wait:
        for sandbox, status in ((good, "0"), (bad, "3")):
            cluster.api.put(f"sandboxes/{sandbox['id']}/files/?path=/tmp/go", content=status)
        output, errors = wait.communicate()
    assert (wait.returncode, output) == (1, b"sandbox/good is Succeeded\n")
    assert b"bad is Failed, not Succeeded" in errors

    with cluster.spawn_cli("wait", "po", "good", "never-was", "--for=delete") as wait:
        cluster.delete(good)
        assert wait.wait() == 0
    assert b"No sandbox matches" in cluster.cli("wait", "po", "-l", "job=other", "--for=Ready").stderr


def test_a_quota_changes_one_bound_at_a_time(cluster):
    def bounds(*flags):
        rows = [line.split() for line in cluster.said("quota", "-n", "bounded", *flags).splitlines()[1:]]
        return {name: most for name, _, most in rows if most != "unlimited"}

    cluster.call("POST", "projects/", {"name": "bounded"})
    assert bounds() == {}
    bounds("--memory=1Gi", "--sandboxes=0", "--priority-classes=")
    assert bounds("--cpu=1.5") == {
        "cpu": "1500m",
        "memory": "1Gi",
        "sandboxes": "0",
        "priority-classes": "<none>",
    }
    assert b"memory: " in cluster.cli("quota", "-n", "bounded", "--memory=lots").stderr
    assert bounds("--memory=unlimited", "--priority-classes=unlimited") == {"cpu": "1500m", "sandboxes": "0"}
    cluster.call("DELETE", "projects/bounded/")


def test_a_token_has_the_scope_and_lifetime_that_were_asked_for(cluster):
    secret = cluster.said("token", "reader", "--scope=read", "--lifetime=1h").strip()
    as_reader = {"Authorization": f"Bearer {secret}"}
    assert cluster.api.post("sandboxes/", json={}, headers=as_reader).status_code == 403
    (token,) = [it for it in cluster.call("GET", "tokens/")["results"] if it["name"] == "reader"]
    made, ends = (datetime.fromisoformat(token[it]) for it in ("created_at", "expires_at"))
    assert timedelta(minutes=55) < ends - made <= timedelta(hours=1)
    assert b"too long" in cluster.cli("token", "eternal", "--lifetime=9999999999d").stderr


def test_sandboxes_are_labelled_paused_resumed_and_deleted_by_a_selector(cluster):
    for name in ("one", "two"):
        cluster.create(name=name, labels={"run": "7"})
    cluster.submit(name="spared", node_selector={"no": "where"})
    for command, done in (
        ("label sandboxes team=a -l run=7", "labeled"),
        ("pause -l team=a", "paused"),
        ("resume -l team=a", "resumed"),
    ):
        assert cluster.said(*command.split()) == f"sandbox/one {done}\nsandbox/two {done}\n"
    assert b"Give --overwrite" in cluster.cli("label", "sandboxes", "--all", "team=b").stderr
    assert cluster.said("delete", "sandboxes", "-l", "team") == "sandbox/one deleted\nsandbox/two deleted\n"
    assert b"spared: Sandbox spared is Pending" in cluster.cli("pause", "--all").stderr
    assert [it["name"] for it in cluster.call("GET", "sandboxes/")["results"]] == ["spared"]
