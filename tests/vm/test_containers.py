"""Docker, Compose and podman, as Debian packages them."""

import json
import shutil

import pytest

from cubenode.images import base, debian
from cubenode.images.cache import cached
from cubeweb.home import cache_folder
from tests.support import images
from tests.support.waiting import until
from tests.vm.counter import change

REGISTRY = "127.0.0.1:5000"  # The sandbox's own loopback.
IMAGE = f"{REGISTRY}/tiny:1"
COMPOSE = {
    "version": "3",
    "services": {
        "back": {
            "image": IMAGE,
            "command": [
                "sh",
                "-c",
                "head -c 8 /dev/urandom | md5sum > /dev/shm/index.html; httpd -f -h /dev/shm",
            ],
        },
        "front": {"image": IMAGE, "command": ["httpd", "-f", "-h", "/srv"], "ports": ["8080:80"]},
    },
}
ASK_BACK = b"#!/bin/sh\nprintf 'Content-Type: text/plain\\r\\n\\r\\n'; wget -qO- http://back/\n"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """Debian's registry, and its storage with one image, whose second layer removes a file of the first."""
    folder = tmp_path_factory.mktemp("kit")
    site = images.layer(images.entry("srv/cgi-bin/ask", ASK_BACK), images.entry("bin/.wh.vi", b""))
    archive = images.oci_archive(
        tmp_path_factory.mktemp("image") / "tiny.tar", [images.busybox_layer(), site], Env=["PATH=/bin"]
    )
    with images.Registry(served := tmp_path_factory.mktemp("registry")) as registry:
        registry.push(archive, "tiny:1")
    shutil.make_archive(folder / "storage", "tar", served, "storage")
    shutil.copy(shutil.which("docker-registry"), folder)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "/kit/storage"}},
        "http": {"addr": REGISTRY},
    }
    (folder / "registry.yml").write_text(json.dumps(config))
    (folder / "docker-compose.yml").write_text(json.dumps(COMPOSE))
    return folder


SERVE = f"""cd /kit; tar -xf storage.tar; setsid -f ./docker-registry serve registry.yml >/dev/null 2>&1
until curl -s {REGISTRY}/v2/ >/dev/null; do sleep 0.5; done"""


def slowly(cluster, sandbox, script, *options):
    return cluster.said("exec", sandbox["id"], *options, "--", "bash", "-ec", script, timeout=900).strip()


def with_a_registry(cluster, kit, template):
    sandbox = cluster.create(template=template)
    cluster.said("cp", kit, f"{sandbox['name']}:/kit")
    slowly(cluster, sandbox, SERVE)
    return sandbox


@pytest.mark.long
def test_a_compose_file_comes_up_and_answers_after_a_move(cluster, kit):
    cluster.said("build", "docker", timeout=1800)
    sandbox = with_a_registry(cluster, kit, "docker")
    assert slowly(cluster, sandbox, "docker info --format '{{.Driver}} {{.CgroupVersion}}'") == "overlay2 2"
    # A busy node exceeds the time limits of Compose, and of a containerd that dockerd starts.
    assert cluster.shell(sandbox, "pgrep -ax containerd | cut -d' ' -f2-") == "containerd"
    assert cluster.shell(sandbox, "echo $COMPOSE_HTTP_TIMEOUT") == "600"
    slowly(cluster, sandbox, "cd /kit; docker compose up -d; pkill docker-registry")

    def answer():
        return cluster.visit(f"sandboxes/{sandbox['id']}", 8080, "/cgi-bin/ask").text

    drawn = until(lambda: (text := answer()).endswith(" -\n") and text)
    # Its containers are within the sandbox's limits, and so are frozen with it.
    assert cluster.shell(sandbox, "cut -d/ -f2 /proc/$(pgrep -nx httpd)/cgroup") == "docker"
    cluster.said("drain", sandbox["node"], timeout=600)
    cluster.said("uncordon", sandbox["node"])
    assert cluster.reaches(sandbox, "Running")["node"] != sandbox["node"]
    assert answer() == drawn


@pytest.mark.long
def test_an_image_that_a_build_step_pulls_is_in_every_clone(cluster, kit):
    start = "setsid -f dockerd >/dev/null 2>&1; until docker version >/dev/null 2>&1; do sleep 1; done"
    pull = f"{SERVE}; {start}; docker pull {IMAGE}"
    pull += "; pkill dockerd; while pgrep dockerd; do sleep 1; done; rm -r /kit"
    cluster.said("build", "docker", timeout=1800)
    cluster.said("build", "pulled", "--from=docker", f"--copy={kit}:/kit", f"--run={pull}", timeout=1800)
    sandbox = cluster.create(template="pulled")
    assert (
        slowly(cluster, sandbox, f"docker run --pull=never {IMAGE} ls /bin/vi /bin/sh || true") == "/bin/sh"
    )


@pytest.mark.long
def test_podman_and_docker_run_as_debian_installs_them(cluster, kit, tmp_path):
    options = (*base.OPTIONS, "--include=docker.io podman slirp4netns uidmap")

    def install(folder):
        debian.bootstrap(folder / "root.tar", options, lambda _: None)

    root = (cached(cache_folder(), "test-engines", options, install) / "root.tar").read_bytes()
    archive = images.oci_archive(tmp_path / "engines.tar", [root], User="user")
    cluster.said("build", "engines", "--archive", archive, "--limits=memory=1Gi", timeout=900)
    sandbox = with_a_registry(cluster, kit, "engines")
    slowly(cluster, sandbox, "sudo service docker start; until sudo docker version; do sleep 1; done")
    serve = f"{IMAGE} sh -c 'echo served > /srv/index.html; httpd -f -h /srv'"
    engines = {8081: "podman", 8082: "sudo podman", 8083: "sudo docker"}
    for port, engine in engines.items():
        trust = "--tls-verify=false" * ("podman" in engine)
        slowly(cluster, sandbox, f"{engine} run -d {trust} -p {port}:80 {serve}")
        assert "overlay" in slowly(
            cluster, sandbox, f"{engine} info | grep -E 'graphDriverName|Storage Driver'"
        )
    for verb in ("pause", "resume"):
        change(cluster, sandbox, verb)
    for port in engines:
        until(lambda port=port: cluster.visit(f"sandboxes/{sandbox['id']}", port).text == "served\n")
