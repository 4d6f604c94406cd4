"""What the last release made, with its own code, opens with today's."""

import json
import subprocess
import sys

import httpx
import pytest

from cubespec.version import FIRST_RELEASE, VERSION
from cubeweb.home import cache_folder
from tests.support import images
from tests.support.cluster import CUBEWEB, Cluster, build_images, clean_environment
from tests.support.fleet import fleet
from tests.support.hosts import Host
from tests.support.manifests import deployment, pod
from tests.support.release import Installation
from tests.support.waiting import until
from tests.vm.counter import Counter, change

DATA = {"mounts": [{"volume": "data", "path": "/data"}]}
DRAW = "head -c 1M /dev/urandom | tee on-disk > /dev/shm/in-memory"
READ = "md5sum on-disk /dev/shm/in-memory"
HAS_AVX2 = "grep -cw avx2 /proc/cpuinfo || true"
SERVE = ["httpd", "-f", "-p", "8000", "-h", "/srv"]


@pytest.fixture
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The release imports from the working folder first.
    return Installation(tmp_path / "installed")


def assert_the_files_are_whole(cluster, made):
    assert cluster.shell(cluster.create(snapshot="earlier"), READ) == made["at_snapshot"]
    assert cluster.shell(cluster.create(**DATA), "md5sum /data/kept") == made["on_volume"]


def make_a_home(old, tmp_path):
    """Leaves one sandbox paused, and one running for the cluster's stop to pause."""
    old.set_pool(0, 0)
    old.call("POST", "volumes/", {"name": "data", "size": "64Mi"})
    writer = old.create(**DATA)
    made = {"on_volume": old.shell(writer, "head -c 1M /dev/urandom > /data/kept; md5sum /data/kept")}
    old.delete(writer)

    site = images.layer(images.entry("srv/index.html", b"made by the release"))
    archive = images.oci_archive(tmp_path / "site.tar", [images.busybox_layer(), site], Env=["PATH=/bin"])
    old.said("build", "site", "--archive", archive)
    web = pod("web", {"image": "site", "command": SERVE})
    web["metadata"]["labels"] = {"stated": "once"}
    made["manifests"] = json.dumps({"kind": "List", "items": [web, deployment(replicas=0)]}).encode()
    old.said("apply", "-f", "-", stdin=made["manifests"])
    made["web"] = old.reaches({"id": "web"}, "Running")
    made["link"] = old.call("GET", "sandboxes/web/ports/8000/")
    made["token"] = old.said("token", "reader", "--scope=read").strip()

    counter = made["counter"] = Counter(old, name="sleeper")
    made["at_snapshot"] = old.shell(counter.sandbox, f"{DRAW}; {READ}")
    old.said("snapshot", "sleeper", "earlier")
    made["at_pause"] = old.shell(counter.sandbox, f"{DRAW}; {READ}")
    assert change(old, counter.sandbox, "pause")["state"] == "Paused"
    return made


def test_a_home_and_a_backup_of_the_release_come_up_whole(release, tmp_path):
    with Cluster(tmp_path / "first/home", program=release.program) as old:
        assert old.cli("--version").returncode == 2, "this is not the release"
        made = make_a_home(old, tmp_path)
        old.said("backup", tmp_path / "backup.zip")
    counter = made["counter"]

    with Cluster(old.home) as new:
        assert new.token == old.token
        assert new.api.get("sandboxes/", headers={"Authorization": f"Bearer {made['token']}"}).is_success
        new.reaches(made["web"], "Running", agent_version=FIRST_RELEASE)
        headers = {"Host": httpx.URL(made["link"]["url"]).host, "CubeWeb-Token": made["link"]["token"]}
        assert httpx.get(new.url, headers=headers, timeout=180, trust_env=False).text == "made by the release"
        new.said("url", "web", "--renew")
        assert httpx.get(new.url, headers=headers, trust_env=False).status_code == 401
        assert new.said("apply", "-f", "-", stdin=made["manifests"]).count(" unchanged") == 2
        # What the release's manifest stated is still known, so dropping it removes it.
        unlabelled = made["manifests"].replace(b'"labels": {"stated": "once"}', b'"labels": {}')
        new.said("apply", "-f", "-", stdin=unlabelled)
        assert new.get(made["web"])["labels"] == {}
        assert {it["project"] for it in new.call("GET", "audit/", action="volume.create")["results"]} == {
            "default"
        }

        # Its Westmere stays with it, also through another pause, beside guests that have today's CPU.
        counter.cluster = new
        for verb in ("resume", "pause", "resume"):
            change(new, counter.sandbox, verb)
        counter.assert_it_carries_on(agent_version=FIRST_RELEASE)
        assert new.shell(counter.sandbox, f"{READ}; {HAS_AVX2}") == f"{made['at_pause']}\n0"
        fresh = new.create()
        assert (fresh["agent_version"], new.shell(fresh, HAS_AVX2)) == (VERSION, "1")
        assert_the_files_are_whole(new, made)
        assert new.said("run", "site", "--", "cat", "/srv/index.html") == "made by the release"

        new.delete(made["web"])
        assert new.call("GET", "sandboxes/", state="Deleted", name="web")["results"][0]["exit_code"] == 143
        new.delete_all()

    restored = Cluster(tmp_path / "second/home")
    restored.said("restore", tmp_path / "backup.zip")
    with restored:
        restored.api.headers.update(old.headers)
        counter.cluster = restored
        change(restored, counter.sandbox, "resume")
        counter.assert_it_carries_on()
        assert restored.shell(counter.sandbox, READ) == made["at_pause"]
        assert_the_files_are_whole(restored, made)
        restored.delete_all()


@pytest.mark.long
def test_a_joined_node_is_upgraded_under_its_running_vms(release, tmp_path):
    with fleet(tmp_path, ["a"], program=release.program) as cluster:
        machine, counter = cluster.machines["a"], Counter(cluster)
        (qemu,) = machine.processes("qemu-system")

        def answers():
            path = f"sandboxes/{counter.sandbox['id']}/exec/"
            return cluster.api.post(path, json={"command": ["true"]}).is_success

        # The control plane goes first, and works with the release's node meanwhile.
        cluster.stop()
        release.upgrade()
        cluster.start()
        until(answers)
        assert cluster.call("GET", "nodes/a/")["software_version"] == FIRST_RELEASE
        sleeper = Counter(cluster)
        assert change(cluster, sleeper.sandbox, "pause")["state"] == "Paused"

        prepared = machine.cubeweb("node", "prepare")
        assert prepared.returncode == 0, prepared
        assert answers()
        machine.stop()
        machine.start()
        until(lambda: cluster.call("GET", "nodes/a/")["software_version"] == VERSION and answers(), 600)
        assert qemu.is_running()
        counter.assert_it_carries_on(generation=1)

        # The state records what the VM really ran with, which is no longer what its node gives new ones.
        change(cluster, counter.sandbox, "pause")
        for it in (counter, sleeper):
            change(cluster, it.sandbox, "resume")
            it.assert_it_carries_on()
            assert cluster.shell(it.sandbox, HAS_AVX2) == "0"
        assert cluster.shell(cluster.create(), HAS_AVX2) == "1"
        cluster.delete_all()


@pytest.mark.long
def test_a_node_builds_its_images_ahead_of_a_start(tmp_path):
    build_images(sys.executable)
    cache = tmp_path / "cache/cubeweb"
    env = clean_environment(XDG_CACHE_HOME=cache.parent, CUBEWEB_HOME=tmp_path / "home")
    with Host.new() as offline:

        def prepare():
            command = [*offline.as_user, *CUBEWEB, "node", "prepare"]
            return subprocess.run(command, env=env, capture_output=True, text=True)

        refused = prepare()
        assert refused.returncode == 1
        assert "It needs a Debian mirror" in refused.stderr

        for fetched in (*cache_folder().glob("packages-*"), *cache_folder().glob("base-*")):
            (cache / fetched.name).symlink_to(fetched)
        first, second = prepare(), prepare()
    assert first.returncode == 0, first
    assert "Packing the guest agent" in first.stdout
    assert [it.parent.name.partition("-")[0] for it in cache.glob("*/initramfs")] == ["runtime"]
    assert second.stdout == f"The images are ready in {cache}.\n"
    assert not (tmp_path / "home").exists()
