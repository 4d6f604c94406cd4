"""The command line, used as kubectl is."""

import json

import yaml

from tests.support.manifests import claim, deployment, pod
from tests.support.waiting import until


def test_a_folder_is_applied_and_what_get_prints_applies_again(cluster, tmp_path):
    context = {"securityContext": {"runAsUser": 4321, "runAsGroup": 55}, "imagePullPolicy": "Never"}
    (tmp_path / "deeper").mkdir()
    (tmp_path / 'a "pod" é.YML').write_text(yaml.safe_dump(pod("p", context)), "utf-16")
    (tmp_path / "b.json").write_text(json.dumps(deployment(replicas=0)))
    (tmp_path / "deeper/c.yaml").write_text(yaml.safe_dump(claim()))
    for stray in ("._b.json", "README.md"):
        (tmp_path / stray).write_bytes(b"\0\5{")

    tried = cluster.cli("apply", "-f", tmp_path, "--dry-run")
    assert tried.stdout == b"pod/p created (dry run)\ndeployment/web created (dry run)\n"
    assert "é.YML:7: spec.containers[0].imagePullPolicy: has no meaning here" in tried.stderr.decode()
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
