"""Secrets and config maps in guests and in builds."""

import pytest
import yaml

from tests.support import images
from tests.support.manifests import pod
from tests.support.waiting import until

PASSWORD = "correct-horse-ba77ery"


def holders_of(text, *folders):
    files = (it for folder in folders for it in folder.rglob("*") if it.is_file() and not it.is_symlink())
    return [it for it in files if it.stat().st_size < 64 << 20 and text.encode() in it.read_bytes()]


def test_a_pod_waits_for_its_secret_and_follows_it(cluster):
    container = {
        "command": ["sh", "-c", 'echo "${#1} $WHO $MEMORY $MODE"; exec sleep 999', "sh", "$(PASSWORD)"],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "env": [
            {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}},
            {"name": "URL", "value": "db://$(PASSWORD)@$(MODE)"},
            {"name": "WHO", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {
                "name": "MEMORY",
                "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}},
            },
        ],
        "volumeMounts": [
            {"name": "db", "mountPath": "/etc/db"},
            {"name": "settings", "mountPath": "/etc/mode.conf", "subPath": "MODE"},
        ],
        "lifecycle": {
            "postStart": {"exec": {"command": ["sh", "-c", "echo hooked > /tmp/started"]}},
            "preStop": {"exec": {"command": ["sh", "-c", "echo stopping > /proc/$(pidof sleep)/fd/1"]}},
        },
    }
    volumes = [
        {"name": "db", "secret": {"secretName": "db", "defaultMode": 0o440}},
        {"name": "settings", "configMap": {"name": "settings"}},
    ]
    cluster.said("create", "configmap", "settings", "--from-literal=MODE=fast")
    cluster.said("apply", "-f", "-", stdin=yaml.dump(pod("app", container, volumes=volumes)).encode())
    waiting = cluster.reaches({"id": "app"}, "Pending", reason="CreateContainerConfigError")
    assert waiting["message"] == "Secret/db does not exist."
    cluster.said(
        "create", "secret", "generic", "db", f"--from-literal=password={PASSWORD}", "--from-literal=old=1"
    )
    app = cluster.reaches(waiting, "Running")
    assert until(lambda: cluster.said("logs", "app")) == f"{len(PASSWORD)} app 512 fast\n"
    seen = "echo $URL $IP $(cat /tmp/started /etc/mode.conf); cd /etc/db; stat -Lc '%n %a' *; ! touch new"
    assert cluster.shell(app, seen, user="root").split("\n") == [
        f"db://{PASSWORD}@fast {app['address']} hooked fast",
        "old 440",
        "password 440",
    ]
    assert PASSWORD not in str(cluster.call("GET", "sandboxes/app/processes/"))
    assert PASSWORD not in cluster.log
    assert holders_of(PASSWORD, cluster.home / "control", cluster.home / "nodes") == []

    cluster.worker(app["node"]).kill()
    until(lambda: cluster.api.post("sandboxes/app/exec/", json={"command": ["true"]}).is_success)
    cluster.call("PATCH", "secrets/db/", {"values": {"password": "second", "old": None}})
    assert cluster.shell(app, 'cat /etc/db/*; echo " $PASSWORD"', user="root") == f"second {PASSWORD}"
    cluster.said("pause", "app")
    cluster.said("delete", "secret", "db")
    cluster.said("resume", "app")
    assert cluster.shell(app, "cat /etc/db/password", user="root") == "second"
    with cluster.spawn_cli("logs", "-f", "app") as following:
        following.stdout.readline()
        cluster.said("delete", "pod/app", "configmap/settings")
        assert following.stdout.read() == b"stopping\n"


DOCKERFILE = """
FROM tiny
RUN --mount=type=secret,id=token --mount=type=secret,id=token,env=TOKEN --mount=type=secret,id=other \\
    echo "it is $TOKEN"; stat -c %a /run/secrets/token > /seen; wc -c < /run/secrets/token >> /seen
RUN echo "later: $TOKEN" $(ls /run/secrets 2>/dev/null) >> /seen
"""


def test_a_build_takes_a_secret_for_one_step(cluster, tmp_path):
    cluster.said(
        "build", "tiny", "--archive", images.oci_archive(tmp_path / "i.tar", [images.busybox_layer()])
    )
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    build = ("build", "with-secret", "-f", tmp_path, "--secret", "id=token,secret=npm")
    assert b"Secret/npm does not exist" in cluster.cli(*build).stderr
    cluster.said("create", "secret", "generic", "npm", "--from-file=token=-", stdin=PASSWORD.encode())
    assert "it is ***\n" in cluster.said(*build)
    search = f"cat /seen; grep -rl {PASSWORD} /etc /run /tmp /root"
    assert cluster.cli("run", "with-secret", "--", "sh", "-c", search).stdout.split() == [
        b"400",
        b"21",
        b"later:",
    ]
    cluster.said("delete", "secret", "npm")


@pytest.mark.long
def test_a_fork_keeps_its_secrets_and_a_failed_hook_ends_a_sandbox(cluster):
    cluster.call("POST", "secrets/", {"name": "forked", "values": {"A": "1"}})
    parent = cluster.create(env_from=[{"secret": "forked"}], files_from=[{"secret": "forked", "path": "/s"}])
    cluster.said("fork", parent["id"])
    (fork,) = [it for it in cluster.call("GET", "sandboxes/")["results"] if it["id"] != parent["id"]]
    cluster.reaches(fork, "Running")
    cluster.call("PUT", "secrets/forked/", {"values": {"A": "2"}})
    assert cluster.shell(fork, "echo $A $(cat /s/A)") == "1 2"
    failing = cluster.submit(lifecycle={"postStart": {"exec": {"command": ["sh", "-c", "echo no; exit 3"]}}})
    assert cluster.reaches(failing, "Failed")["message"] == "Its postStart hook failed: status 3. no"
    cluster.call("DELETE", "secrets/forked/")
