"""A Pod means what it means in Kubernetes: how it is stopped, restarted and changed."""

import json

from tests.support import images
from tests.support.manifests import claim, pod
from tests.support.waiting import until
from tests.vm.counter import change

SCRATCH = {"volumeMounts": [{"name": "work", "mountPath": "/scratch"}]}
EMPTY_DIR = [{"name": "work", "emptyDir": {}}]


def apply(cluster, *documents):
    return cluster.said("apply", "-f", "-", stdin=json.dumps({"kind": "List", "items": documents}).encode())


def running(cluster, document, **fields):
    apply(cluster, document)
    sandbox = cluster.reaches({"id": document["metadata"]["name"]}, "Running", **fields)
    until(lambda: cluster.api.get(f"sandboxes/{sandbox['id']}/logs/").text)
    return sandbox


def shell(script):
    return {"command": ["sh", "-c", script]}


def test_a_delete_signals_the_main_command_and_allows_its_grace_period(cluster):
    script = """mkfifo go; (trap 'echo child signalled' TERM; cat go) &
        trap 'echo tidying; wait; echo done; exit 7' TERM; echo up; wait"""
    sandbox = running(cluster, pod("p", shell(script), terminationGracePeriodSeconds=600))
    with cluster.spawn_cli("logs", "-f", "p") as follower:
        assert follower.stdout.readline() == b"up\n"
        with cluster.spawn_cli("delete", "pod", "p") as deleting:
            assert follower.stdout.readline() == b"tidying\n"
            assert cluster.get(sandbox)["state"] == "Terminating"
            assert deleting.poll() is None
            cluster.said("delete", "pod", "p", "--grace-period=1")
            assert deleting.wait(60) == 0
        assert follower.stdout.read() == b""


def test_a_pod_ends_as_soon_as_it_has_tidied_up_and_another_sandbox_at_once(cluster):
    script = "trap 'echo tidied; exit 7' TERM; echo up; sleep 999 & wait"
    own = cluster.create(name="own", grace_period=600, **shell(script))
    running(cluster, pod("p", shell(script), terminationGracePeriodSeconds=600))
    until(lambda: cluster.api.get(f"sandboxes/{own['id']}/logs/").text)
    cluster.said("delete", "pod", "p", "own")
    ended = {
        it["name"]: it["exit_code"]
        for it in cluster.call("GET", "sandboxes/", state="Deleted", limit=1000)["results"]
    }
    assert (ended["p"], ended["own"]) == (7, None)


def test_an_empty_dir_and_the_last_log_outlast_a_restart_and_a_move(cluster):
    script = "echo run $(ls /scratch | wc -l); until [ -e /tmp/go ]; do sleep 0.2; done; echo cause; exit 3"
    sandbox = running(cluster, pod("p", shell(script) | SCRATCH, volumes=EMPTY_DIR))
    assert b"has not restarted" in cluster.cli("logs", "--previous", "p").stderr
    make = "mkdir in; head -c 2M /dev/urandom > in/f; ln -s /etc link; sudo chown 123:45 in/f; chmod 750 in"
    show = "cd /scratch; md5sum in/f; find . -printf '%p %U:%G %m %l\\n' | sort"
    before = cluster.shell(sandbox, f"cd /scratch; {make}; {show}")
    cluster.cli("exec", "p", "--", "touch", "/tmp/go")
    sandbox = cluster.reaches(sandbox, "Running", restarts=1)
    assert cluster.shell(sandbox, f"test ! -e /tmp/go && {show}") == before
    assert cluster.said("logs", "--previous", "p") == "run 0\ncause\n"

    cluster.said("drain", sandbox["node"])
    cluster.said("uncordon", sandbox["node"])
    assert cluster.reaches(sandbox, "Running")["node"] != sandbox["node"]
    assert (cluster.shell(sandbox, show), cluster.said("logs", "-p", "p")) == (before, "run 0\ncause\n")
    cluster.delete(sandbox)
    until(lambda: not list(cluster.home.glob("nodes/*/restarts/*")))


def test_a_pod_waits_for_its_claim(cluster):
    volumes = [{"name": "work", "persistentVolumeClaim": {"claimName": "later"}}]
    apply(cluster, pod("p", SCRATCH, volumes=volumes))
    waiting = cluster.reaches({"id": "p"}, "Pending", reason="Unschedulable")
    assert waiting["suggestion"].startswith("create the volume later")
    apply(cluster, claim("later", "64Mi"))
    assert cluster.shell(cluster.reaches(waiting, "Running"), "stat -fc %T /scratch") == "nfs"
    cluster.delete(waiting)
    cluster.said("delete", "pvc", "later")
    until(lambda: not list(cluster.home.glob("nodes/*/volumes/*")))


def test_a_new_image_restarts_it_in_place_and_is_stopped_as_it_asks(cluster, tmp_path):
    script = "trap 'exit 5' QUIT; cat /scratch/note; ls -d /data; sleep 999 & wait"
    config = {
        "Env": ["PATH=/bin"],
        "Cmd": ["sh", "-c", script],
        "StopSignal": "SIGQUIT",
        "Volumes": {"/data": {}},
    }
    archive = images.oci_archive(tmp_path / "image.tar", [images.busybox_layer()], **config)
    cluster.said("build", "quitter", "--archive", archive)
    apply(cluster, pod("p", SCRATCH, volumes=EMPTY_DIR, restartPolicy="Never"))
    sandbox = cluster.reaches({"id": "p"}, "Running")
    cluster.shell(sandbox, "echo kept > /scratch/note")

    changed = pod("p", SCRATCH | {"image": "quitter"}, volumes=EMPTY_DIR, restartPolicy="Never")
    assert apply(cluster, changed) == "pod/p configured\n"
    cluster.reaches(sandbox, "Running", template="quitter", restarts=1, node=sandbox["node"])
    until(lambda: cluster.api.get(f"sandboxes/{sandbox['id']}/logs/").text == "kept\n/data\n")
    # An image with no modprobe and no C library can load modules too.
    assert cluster.execute(sandbox, "ip", "link", "add", "br9", "type", "bridge")["exit_code"] == 0

    assert change(cluster, sandbox, "pause")["state"] == "Paused"
    change(cluster, sandbox, "resume")
    cluster.delete(sandbox)
    assert (
        cluster.call("GET", "sandboxes/", state="Deleted", template="quitter")["results"][0]["exit_code"] == 5
    )
    cluster.said("delete", "template", "quitter")
