"""The cache of steps, the queue of builds, their quota, and registries."""

import errno
import http.server
import os
import threading
from datetime import timedelta

import httpx
import pytest
from django.db import OperationalError
from django.utils import timezone

from apps.accounts.models import Project
from apps.builds import actions, cache, pulling, workspace
from apps.builds.errors import BuildError
from apps.builds.plan import Image
from apps.common.errors import Forbidden
from apps.sandboxes.actions import blobs, quotas
from apps.sandboxes.models import Blob, Build, CachedStep, Quota, Upload
from tests.control.conftest import caller
from tests.support import images
from tests.support.builds import URL, built, carry_out_all, files_of, newest, upload
from tests.support.fakes import fresh, submit
from tests.support.images import entry, layer

pytestmark = pytest.mark.django_db(transaction=True)

MIB = 1 << 20
TWO_STEPS = "FROM scratch\nCOPY first /\nCOPY last /"


def context(first=b"1", last=b"2", project="default", **fields):
    return upload(layer(entry("first", first, **fields), entry("last", last, **fields)), project)


def cached_lines(version):
    return [it.split("]")[0][-1] for it in version.build.log.splitlines() if it.endswith("(cached)")]


def used(project="default"):
    return quotas.usage_of([pk := Project.objects.get(name=project).pk])[pk]["disk"]


def time_passes():
    for model in (Blob, Upload):
        model.objects.update(used_at=timezone.now() - timedelta(hours=1))
    blobs.prune_blobs()


def test_a_step_is_cached_by_what_it_depends_on(api):
    first = built(api, "app", dockerfile=TWO_STEPS, context=context())
    checked_out_again = built(api, "other", dockerfile=TWO_STEPS, context=context(mtime=99, uid=7))
    assert (cached_lines(checked_out_again), checked_out_again.images) == (["2", "3"], first.images)
    assert cached_lines(changed := built(api, "app", dockerfile=TWO_STEPS, context=context(last=b"3"))) == [
        "2"
    ]
    assert (changed.image, files_of(changed)) == (first.image, {"first": b"1", "last": b"3"})
    assert cached_lines(built(api, "app", dockerfile=TWO_STEPS, context=context(first=b"0"))) == []
    assert cached_lines(built(api, "app", dockerfile=TWO_STEPS, context=context(mode=0o600))) == []
    api.post(f"{URL}app/build/")
    carry_out_all()
    assert (newest("app").is_ready, cached_lines(newest("app"))) == (True, [])

    stranger = caller("other", "lab", role="member")
    assert cached_lines(built(stranger, "own", dockerfile=TWO_STEPS, context=context(project="lab"))) == []


def test_a_build_with_a_vm_is_not_overtaken_between_two_steps(api):
    for name in ("leading", "following"):
        api.post(URL, {"name": name, "dockerfile": TWO_STEPS, "context": context()})
    leading, following, result = actions.claim(), actions.claim(), Image((), {})
    cache._begin(leading, "first", False, True)
    cache._record(leading, "first", result, stays_held=True)
    assert cache._begin(following, "first", False, True) == leading
    assert cache._begin(leading, "second", False, True) is None
    assert [cache._begin(following, key, False, True) for key in ("first", "second")] == [result, leading]
    cache._record(leading, "second", result, stays_held=True)
    actions.remove_sandboxes(leading)
    assert cache._begin(following, "second", False, True) == result


@pytest.mark.parametrize("outcome", ["succeeds", "fails", "is called off", "loses its builder"])
def test_a_build_waits_for_another_that_runs_its_step(api, outcome):
    first = built(api, "first", dockerfile="FROM scratch\nCOPY first /", context=context())
    (key,) = CachedStep.objects.values_list("key", flat=True)
    CachedStep.objects.all().delete()
    for name in ("running", "waiting"):
        api.post(URL, {"name": name, **first.template.recipe})
    running = actions.claim()
    assert cache._begin(running, key, False, True) is None
    carry_out_all()
    assert "Waiting for running:1" in newest("waiting").build.log
    Build.objects.filter(is_claimed=False).exclude(due_at=None).update(due_at=timezone.now())
    assert actions.claim() is None

    if outcome == "succeeds":
        cache._record(running, key, Image(first.images, {}))
    elif outcome == "fails":
        cache._record_failure(running, key, BuildError("It broke."))
    elif outcome == "is called off":
        api.delete(f"{URL}running/versions/1/")
    else:
        Build.objects.filter(pk=running.pk).update(due_at=timezone.now())
    carry_out_all()
    waiting = newest("waiting")
    assert waiting.message == ("Line 2: It broke." if outcome == "fails" else "")
    assert cached_lines(waiting) == ["2"] * (outcome in ("succeeds", "loses its builder"))
    assert built(api, "later", **first.template.recipe).is_ready


def test_builds_queue_and_projects_take_turns(api, settings):
    settings.CONCURRENT_BUILDS = 2
    for name in ("a", "b", "c"):
        api.post(URL, {"name": name, "commands": ["true"]})
    caller("other", "lab", role="member").post(URL, {"name": "d", "commands": ["true"]})
    api.post(URL, {"name": "pull", "image": "registry.invalid/app"})
    assert [newest(it).build.log for it in ("b", "c", "pull")] == ["", "==> Queued behind 2 builds\n", ""]
    assert [str(actions.claim(has_steps=True).version) for _ in range(4)] == ["a:1", "d:1", "b:1", "c:1"]


def test_uploads_and_layers_count_once_against_the_quota(api):
    Quota.objects.create(project=Project.objects.get(name="default"), disk=8 * MIB)
    shared, sent = os.urandom(MIB), context(os.urandom(MIB))
    assert MIB < used() < 1.1 * MIB
    time_passes()
    assert (used(), Blob.objects.filter(pk=sent).exists()) == (0, False)

    built(api, "common", dockerfile=TWO_STEPS, context=context(shared))
    for name in "abc":
        assert built(api, name, dockerfile="FROM common\nCOPY last /new", context=context(last=b"x")).is_ready
    time_passes()
    assert 2 * MIB < used() < 2.2 * MIB  # The context and the layer.

    with pytest.raises(Forbidden, match="allows disk of 8Mi, and this is larger"):
        upload(bytes(9 * MIB))
    with pytest.raises(Forbidden, match=r"It has .* and this needs 7Mi more"):
        upload(bytes(7 * MIB))
    failed = built(
        api, "large", dockerfile=TWO_STEPS, context=context(os.urandom(2 * MIB), os.urandom(2 * MIB))
    )
    assert "The quota of project default allows disk of 8Mi" in failed.message
    for name in ("large", *"abc", "common"):
        assert api.delete(f"{URL}{name}/").status_code == 204
    time_passes()
    assert used() == 0


def test_the_cache_keeps_within_the_quota_and_expires(api):
    Quota.objects.create(project=Project.objects.get(name="default"), disk=5 * MIB)
    for _ in range(6):
        assert built(api, "app", dockerfile=TWO_STEPS, context=context(os.urandom(MIB))).is_ready
        api.delete(f"{URL}app/")
        time_passes()
    assert 2 * MIB < sum(Blob.objects.values_list("size", flat=True)) <= 5 * MIB
    kept = built(api, "app", dockerfile=TWO_STEPS, context=context())
    CachedStep.objects.update(used_at=timezone.now() - cache.KEPT_FOR)
    cache.prune()
    time_passes()
    assert {it.pk for it in Blob.objects.all()} == {*kept.images, kept.template.recipe["context"]}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with images.Registry(tmp_path_factory.mktemp("registry"), is_open=True) as registry:
        yield registry


def push(registry, folder, name, *contents):
    layers = [layer(entry(f"file{number}", it)) for number, it in enumerate(contents)]
    return registry.push(images.oci_archive(folder / f"{os.urandom(4).hex()}.tar", layers), name)


def test_latest_is_looked_up_for_each_sandbox_and_other_tags_are_not(registry, tmp_path):
    def pulled(image, **fields):
        sandboxes = [submit(image=image, **fields) for _ in range(2)]
        carry_out_all()
        (version,) = {fresh(it).template_version for it in sandboxes}
        return version.number, files_of(version)["file0"]

    latest, tagged = (push(registry, tmp_path, it, b"old") for it in ("app", "app:1"))
    assert [pulled(it) for it in (latest, latest, tagged)] == [(1, b"old")] * 3
    for name in ("app", "app:1"):
        push(registry, tmp_path, name, b"new")
    assert [pulled(latest, image_pull_policy="IfNotPresent"), pulled(tagged)] == [(1, b"old")] * 2
    assert [pulled(latest), pulled(tagged, image_pull_policy="Always")] == [(2, b"new")] * 2


def test_images_share_their_first_layers_and_a_mirror_has_a_library(api, registry, tmp_path, settings):
    settings.DEFAULT_REGISTRY = registry.host
    for name in ("one", "two"):
        push(registry, tmp_path, f"library/{name}:1", b"common", name.encode())
    one, two = (built(api, f"on-{it}", dockerfile=f"FROM {it}:1") for it in ("one", "two"))
    assert (one.image, files_of(two)) == (two.image, {"file0": b"common", "file1": b"two"})
    assert "(cached)" in built(api, "again", dockerfile="FROM one:1").build.log


def test_a_layer_that_fails_is_fetched_again(api, registry, tmp_path, monkeypatch):
    monkeypatch.setattr(pulling, "RETRY_SECONDS", (0, 0))
    push(registry, tmp_path, "flaky:1", b"whole")
    refusals = [503, 503]

    class Flaky(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {"Accept": ",".join(self.headers.get_all("Accept", []))}
            answer = httpx.get(f"http://{registry.host}{self.path}", headers=headers, trust_env=False)
            self.send_response(refusals.pop() if refusals and "/blobs/" in self.path else answer.status_code)
            self.send_header("Content-Type", answer.headers["Content-Type"])
            self.end_headers()
            self.wfile.write(answer.content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            version = built(api, "app", image=f"127.0.0.1:{server.server_port}/flaky:1")
        finally:
            server.shutdown()
    assert (refusals, files_of(version)) == ([], {"file0": b"whole"})


@pytest.mark.django_db(transaction=True)
def test_a_build_that_loses_the_database_is_retried(api, monkeypatch):
    async def cut_off(*_, **__):
        raise OperationalError("server closed the connection unexpectedly")

    monkeypatch.setattr(pulling, "pull", cut_off)
    version = built(api, "app", image="127.0.0.1:9/app:1")
    assert (version.state, Build.objects.get(version=version).interruptions) == ("Building", 1)


@pytest.mark.parametrize("use", ["write_stored", "open_stored"])
def test_a_build_waits_for_the_store(api, monkeypatch, use):
    built(api, "app", dockerfile=TWO_STEPS, context=context())
    real, failures = getattr(blobs, use), []

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        return real(*arguments)

    def built_despite(count):
        changed = context(last=b"%d" % (10 * count))
        failures.extend([OSError(errno.EIO, "It is not mounted")] * count)
        return built(api, f"despite-{count}", dockerfile=TWO_STEPS, context=changed)

    monkeypatch.setattr(workspace, "STORE_RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(blobs, use, flaky)
    version = built_despite(2)
    assert files_of(version) == {"first": b"1", "last": b"20"}
    assert version.build.log.count("It is not mounted. Retrying") == 2
    failed = built_despite(3)
    assert (failed.state, "It is not mounted" in failed.message) == ("Failed", True)
