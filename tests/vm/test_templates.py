"""Templates from images and from steps."""

import gzip
import json
import subprocess

import pytest

from tests.support import images
from tests.support.cluster import Cluster
from tests.support.images import entry, layer
from tests.support.manifests import pod
from tests.support.waiting import until

NGINX = b"""
daemon off; pid /tmp/nginx.pid; error_log stderr; user root root; events {}
http {
    access_log off;
    client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp;
    uwsgi_temp_path /tmp; scgi_temp_path /tmp;
    server { listen 80; root /srv; }
}"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with images.Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


def small_image(path, *more, **config):
    return images.oci_archive(path, [images.busybox_layer(), *more], **{"Env": ["PATH=/bin"]} | config)


def build(cluster, *arguments):
    return cluster.said("build", *arguments, timeout=900)


def test_a_pod_names_an_image_and_waits_with_the_reason_until_it_can_be_pulled(cluster, registry, tmp_path):
    site = layer(
        entry("etc/passwd", b"root:x:0:0::/:\n"),
        entry("etc/group", b"root:x:0:\n"),
        entry("etc/nginx/nginx.conf", NGINX),
        entry("srv/index.html", b"served by nginx"),
    )
    archive = images.oci_archive(
        tmp_path / "nginx.tar", [images.nginx_layer(), site], Entrypoint=["nginx"], Cmd=["-e", "stderr"]
    )
    container = {
        "image": registry.push(archive, "team/nginx:1.0"),
        "readinessProbe": {"httpGet": {"port": 80}},
    }
    cluster.said("apply", "-f", "-", stdin=json.dumps(pod("web", container)).encode())
    web = cluster.reaches({"id": "web"}, "Pending", reason="ImagePullBackOff")
    assert "authentication required" in web["message"]

    cluster.said("login", registry.host, "-u", images.USERNAME, stdin=f"{images.PASSWORD}\r\n".encode())
    assert images.PASSWORD not in cluster.said("get", "logins", "-o", "yaml")
    web = cluster.reaches(web, "Running", ready=True, command=["nginx", "-e", "stderr"], user="root")
    assert cluster.visit(f"sandboxes/{web['id']}", 80).text == "served by nginx"
    assert b"in use by web" in cluster.cli("delete", "template", web["template"]).stderr
    cluster.delete(web)
    cluster.said("delete", "template", web["template"])
    cluster.said("delete", "login", registry.host)


def test_an_archive_with_musl_and_no_python_keeps_its_settings(cluster, tmp_path):
    config = {
        "Entrypoint": ["greet"],
        "Cmd": ["hello"],
        "Env": ["PATH=/bin", "A=b=c"],
        "User": "7:8",
        "WorkingDir": "/new",
    }
    oci = small_image(tmp_path / "oci.tar", images.musl_layer(tmp_path), **config)
    subprocess.run(
        ["skopeo", "copy", "-q", images.for_skopeo(oci), f"docker-archive:{tmp_path}/saved.tar:a:1"],
        check=True,
    )
    (tmp_path / "saved.tgz").write_bytes(gzip.compress((tmp_path / "saved.tar").read_bytes()))
    for archive in (oci, tmp_path / "saved.tgz"):
        build(cluster, "musl", "--archive", archive)
    first, second = cluster.call("GET", "templates/musl/")["versions"]
    assert first["image"] == second["image"]

    for args, said in (([], "hello"), (["there"], "there")):
        sandbox = cluster.reaches(cluster.submit(image="musl", args=args, node_name="node-1"), "Succeeded")
        assert cluster.said("logs", sandbox["id"]) == f"musl says {said}\n"
    script = "echo $A $PWD $(id -u):$(id -g)"
    assert cluster.said("run", "musl", "--node-name=node-1", "--", "sh", "-c", script) == "b=c /new 7:8\n"


def test_steps_run_in_a_vm_and_clones_begin_with_the_service_up(cluster, tmp_path):
    (tmp_path / "site/deep").mkdir(parents=True)
    (tmp_path / "site/deep/page é.txt").write_text("one")
    marker = tmp_path / "ran-here"
    rearrange = "rm /usr/bin/git; mv /etc/apt /etc/moved; rm -r /usr/share/perl5; mkdir /usr/share/perl5"
    rearrange += "; ln /etc/issue /twin"
    start = "head -c8 /dev/urandom | md5sum > /dev/shm/born; exec python3 -m http.server -d /srv 8000"
    steps = [
        f"--copy={tmp_path}/site:/srv",
        f"--run=mkdir -p {tmp_path}; uname -r | tee {marker}",
        f"--run={rearrange}",
    ]
    log = build(cluster, "site", *steps, "-e", "MODE=built", f"--start={start}", "--ready=8000")
    assert "cloud-amd64" in log
    assert not marker.exists()

    node = until(lambda: cluster.call("GET", "templates/site/")["snapshots"])[-1]["node"]
    clones = [cluster.create(template="site", node_name=node) for _ in range(2)]
    assert [cluster.visit(f"sandboxes/{it['id']}", 8000, "/deep/page é.txt").text for it in clones] == [
        "one"
    ] * 2
    assert len({cluster.shell(it, "cat /dev/shm/born") for it in clones}) == 1
    assert len({cluster.shell(it, "cat /etc/machine-id") for it in clones}) == 2
    check = "set -e; test ! -e /usr/bin/git -a ! -e /etc/apt -a -d /etc/moved/apt.conf.d"
    check += "; test /twin -ef /etc/issue"
    assert (
        cluster.shell(clones[0], f"{check}; ls /usr/share/perl5; echo $MODE $USER; sudo whoami")
        == "built user\nroot"
    )

    # A new version leaves the old one, and its sandboxes, as they are.
    build(cluster, "site", "--from=site:1", "-e", "MODE=changed", "--start=true")
    assert [cluster.submit(template=it)["env"]["MODE"] for it in ("site", "site:1")] == ["changed", "built"]
    assert cluster.api.delete("templates/site/versions/1/").status_code == 409


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--run=echo the cause; exit 3", ["the cause\n", "ended with status 3"]),
        ("--start=echo the cause; exit 4", ["The start command failed. It exited with status 4.\nthe cause"]),
    ],
)
def test_a_failed_build_says_why_and_leaves_no_sandbox(cluster, tmp_path, option, words):
    failed = cluster.cli("build", "faulty", "--archive", small_image(tmp_path / "image.tar"), option)
    assert failed.returncode == 1
    assert all(it in failed.stdout.decode() for it in words), failed.stdout
    assert (
        "could not be built" in cluster.api.post("sandboxes/", json={"template": "faulty"}).json()["message"]
    )
    until(lambda: not cluster.call("GET", "sandboxes/")["results"])
    cluster.said("delete", "template", "faulty")


@pytest.mark.long
def test_a_build_shows_its_log_live_outlasts_its_builder_and_can_be_called_off(cluster, tmp_path):
    steps = "--run=echo $((6 * 7)); sleep 9999"
    with cluster.spawn_cli(
        "build", "endless", "--archive", small_image(tmp_path / "image.tar"), steps
    ) as caller:
        assert b"42\n" in iter(caller.stdout.readline, b"")
        (builder,) = cluster.processes("--hostname=builder")
        builder.terminate()
        assert b"==> Interrupted: its builder was stopped\n" in iter(caller.stdout.readline, b"")
        assert b"42\n" in iter(caller.stdout.readline, b"")
        assert not builder.is_running()
        cluster.call("DELETE", "templates/endless/versions/1/")
        assert b"called it off" in caller.stderr.read()
    until(lambda: not cluster.call("GET", "sandboxes/")["results"])


@pytest.mark.long
def test_a_node_keeps_images_within_its_limit_and_fetches_them_again(tmp_path):
    with Cluster(tmp_path / "home", "--image-cache=1") as cluster:

        def cached():
            return {it.stem for it in (cluster.home / "nodes/node-1/images").iterdir()} - {"base"}

        build(cluster, "small", "--archive", small_image(tmp_path / "image.tar"))
        sandbox = cluster.create(template="small")
        assert cached() == {cluster.call("GET", "templates/small/versions/1/")["image"]}
        cluster.execute(sandbox, "touch", "/kept")
        cluster.said("pause", sandbox["id"])
        until(lambda: not cached())
        cluster.said("resume", sandbox["id"])
        assert cluster.execute(sandbox, "ls", "/kept")["exit_code"] == 0
        cluster.delete(sandbox)


@pytest.mark.long
def test_a_build_outlasts_a_vm_that_dies_while_it_boots(cluster):
    recipe = {"name": "unlucky", "commands": ["true"], "limits": {"memory": "2Gi"}}
    cluster.call("POST", "templates/", recipe)
    until(lambda: cluster.processes("qemu-system", "guest=snapshot-", "2147483648"))[0].kill()
    until(lambda: cluster.call("GET", "templates/unlucky/versions/1/")["state"] != "Building", 600)
    version = cluster.call("GET", "templates/unlucky/versions/1/")
    assert version["state"] == "Ready", version["message"]


@pytest.mark.long
@pytest.mark.parametrize("status", [0, 143])
def test_a_step_whose_sandbox_is_evicted_is_run_again(cluster, status):
    step = f"trap 'exit {status}' TERM; echo $((6 * 7)); sleep 15 & wait; echo whole >/result"
    path = f"templates/evicted-{status}/versions/1/"
    cluster.call("POST", "templates/", {"name": f"evicted-{status}", "commands": [step]})
    until(lambda: "\n42\n" in cluster.api.get(f"{path}log/").text, 600)
    (builder,) = cluster.call("GET", "sandboxes/", state="Running")["results"]
    cluster.said("drain", builder["node"])
    cluster.said("uncordon", builder["node"])
    until(lambda: cluster.call("GET", path)["state"] != "Building", 600)
    assert cluster.shell(cluster.create(template=f"evicted-{status}"), "cat /result").strip() == "whole"
