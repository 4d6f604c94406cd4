"""Templates, their versions, and sandboxes that wait for one. The test stands in for the builder."""

import asyncio
import hashlib

import pytest
from django.core.files import File
from django.utils import timezone

from apps.builds import actions, builder
from apps.builds.errors import BuildError, PullError, Superseded
from apps.builds.pulling import full_reference
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Build, Template, TemplateVersion
from tests.control.conftest import caller
from tests.support import images
from tests.support.fakes import delete, fake_node, fresh, report, submit, where

URL = "/api/v1/templates/"
IMAGE = "registry.invalid/team/app:1"
LONG_NAME = images.layer(images.entry("a" * 100_000, b""))
BUILT = (
    "0" * 64,
    {"entrypoint": ["serve"], "arguments": ["-v"], "env": {"A": "image", "B": "image"}, "user": "7"},
)


def time_passes():
    Build.objects.exclude(due_at=None).update(due_at=timezone.now())


def test_sandboxes_wait_for_one_build_and_then_get_the_images_settings(schedule):
    fake_node("n1")
    plain, own = submit(image=IMAGE), submit(image=IMAGE, args=["-q"], env={"B": "own"}, user="root")
    schedule()
    assert (fresh(plain).reason, Build.objects.count()) == ("BuildingTemplate", 1)
    actions.succeed(actions.claim(), *BUILT)
    schedule()
    assert [(it.state, it.command, it.env["B"], it.user) for it in map(fresh, (plain, own))] == [
        ("Starting", ["serve", "-v"], "image", "7"),
        ("Starting", ["serve", "-q"], "own", "root"),
    ]


def test_a_failed_pull_is_the_waiting_reason_and_is_tried_again_while_someone_waits(schedule):
    sandbox = submit(image=IMAGE)
    actions.fail(actions.claim(), PullError("no such tag"))
    schedule()
    assert (fresh(sandbox).reason, fresh(sandbox).message[-11:]) == ("ImagePullBackOff", "no such tag")
    assert actions.claim() is None
    time_passes()
    actions.fail(actions.claim(), PullError("still none"))
    delete(sandbox)
    time_passes()
    assert actions.claim() is None


def test_a_built_in_template_that_failed_is_tried_again_for_the_next_sandbox():
    delete(submit(template="code-interpreter-v1"))
    actions.fail(actions.claim(), BuildError("the mirror is down"))
    sandbox = submit(template="code-interpreter-v1")
    time_passes()
    actions.succeed(actions.claim(), *BUILT)
    assert not fresh(sandbox).awaits_template


def test_a_sandbox_gets_the_image_that_it_names_whatever_its_template_becomes(api):
    first, second, third = (f"{IMAGE}.{it}" for it in range(3))
    api.post(URL, {"name": "app", "image": first})
    actions.succeed(actions.claim(), *BUILT)
    api.put(f"{URL}app/", {"image": second})
    sandboxes, slow = [submit(image=first), submit(image=second)], actions.claim()
    api.put(f"{URL}app/", {"image": third})
    actions.succeed(actions.claim(), *BUILT)
    actions.succeed(slow, *BUILT)
    assert [str(fresh(it).template_version) for it in sandboxes] == ["app:1", "app:2"]


def test_projects_share_no_snapshot_of_a_start_command():
    for member in (caller("dev", role="member"), caller("other", "lab", role="member")):
        assert "name of a built-in" in member.post(URL, {"name": "base"}).json()["message"]
        member.post(URL, {"name": "app", "start": ["serve"]})
        actions.succeed(
            actions.claim(), "base", {"start": {"command": ["serve"], "readiness": None, "timeout": 9}}
        )
    assert len({it.key for it in TemplateVersion.objects.filter(template__name="app")}) == 2


def test_a_builder_that_lost_its_lease_writes_nothing_and_three_losses_fail_the_build(api):
    api.post(URL, {"name": "app", "image": IMAGE})
    first = actions.claim()
    sandbox = actions.start_sandbox(first, *BUILT, {})
    time_passes()
    assert (actions.claim().pk, where(sandbox)) == (first.pk, ("Deleted", None))
    with pytest.raises(Superseded):
        actions.succeed(first, *BUILT)
    for _ in range(2):
        time_passes()
        actions.claim()
    assert api.get(f"{URL}app/versions/1/").json()["message"] == "It was interrupted 3 times."


def test_a_failed_version_leaves_the_last_good_one_in_use(api):
    api.post(URL, {"name": "app", "env": {"V": "1"}})
    assert api.put(f"{URL}app/", {"env": {"V": "1"}, "description": "the same"}).json()["current"] == 1
    api.put(f"{URL}app/", {"commands": ["false"]})
    actions.fail(actions.claim(), BuildError("it failed"))
    template = api.get(f"{URL}app/").json()
    assert (template["state"], template["current"], submit(template="app").env) == ("Failed", 1, {"V": "1"})
    assert (
        "app:2 could not be built. it failed"
        in api.post("/api/v1/sandboxes/", {"template": "app:2"}).json()["message"]
    )


def test_what_is_in_use_cannot_be_deleted(api, running):
    fake_node("n1")
    api.post(URL, {"name": "app"})
    sandbox = running("user", template="app")
    api.post("/api/v1/deployments/", {"name": "web", "replicas": 0, "sandbox": {"image": "app"}})
    assert "in use by user" in api.delete(f"{URL}app/versions/1/").json()["message"]
    report(delete(sandbox), "stopped")
    assert "in use by Deployment/web" in api.delete(f"{URL}app/").json()["message"]
    api.delete("/api/v1/deployments/web/")
    assert [api.delete(f"{URL}{name}/").status_code for name in ("app", "base")] == [204, 409]


def test_a_project_has_its_own_templates_and_logins(api):
    member, stranger = caller("dev", role="member"), caller("other", "lab", role="member")
    assert member.post(URL, {"name": "app", "shared": True}).status_code == 403
    assert member.put(f"{URL}base/", {"env": {"A": "b"}}).status_code == 403
    assert [
        it.post(URL, {"name": "app", "env": {"OF": it.user.username}}).status_code
        for it in (member, stranger)
    ] == [201] * 2
    assert stranger.post("/api/v1/sandboxes/", {"template": "app"}).json()["env"] == {"OF": "other"}
    member.post(
        "/api/v1/registry-logins/", {"registry": "registry.invalid", "username": "u", "password": "p"}
    )
    assert stranger.get("/api/v1/registry-logins/").json()["results"] == []


def test_old_versions_go_unless_they_are_used(api):
    api.post(URL, {"name": "app"})
    submit(template="app")
    for _ in range(actions.KEPT_VERSIONS + 2):
        api.post(f"{URL}app/build/")
    actions.prune_versions()
    assert [it["number"] for it in api.get(f"{URL}app/").json()["versions"]] == [1, *range(4, 14)]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"image": "https://a/b"}, "is not an image reference"),
        ({"image": "a", "parent": "base"}, "only one of image, parent"),
        ({"packages": ["--purge"]}, "not the name of a package"),
        ({"archive": "1" * 64}, "there is no upload"),
        ({"parent": "bsae"}, "did you mean base?"),
        ({"files": [{"path": "/a"}]}, "give either content or upload"),
        ({"limits": {"memory": "1Ki"}}, "is not from"),
    ],
)
def test_a_bad_recipe_is_refused(api, fields, words):
    assert words in api.post(URL, {"name": "app", **fields}).json()["message"]
    assert not Template.objects.filter(name="app").exists()


def test_references_are_completed(settings):
    settings.DEFAULT_REGISTRY = "mirror.invalid"
    digest = f"@sha256:{'0' * 64}"
    assert [full_reference(it) for it in ("app", "team/app", f"host:5000/app:1{digest}")] == [
        "mirror.invalid/library/app",
        "mirror.invalid/team/app",
        f"host:5000/app{digest}",
    ]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.write_bytes(b"not a tar"), "no sound tar file"),
        (lambda path: path.write_bytes(images.busybox_layer()), "not `docker export`"),
        (lambda path: images.oci_archive(path, [images.layer()], "arm64"), "is for linux/arm64"),
        (lambda path: path.write_bytes(LONG_NAME), "at most 96 KiB"),
        (lambda path: images.oci_archive(path, [LONG_NAME]), "at most 96 KiB"),
        (lambda path: images.oci_archive(path, [b"garbage" * 100]), "not a sound tar archive"),
    ],
)
def test_an_archive_that_is_no_image_fails_with_the_cause(api, tmp_path, make, words):
    make(path := tmp_path / "archive")
    with path.open("rb") as file:
        blobs.store(digest := hashlib.sha256(path.read_bytes()).hexdigest(), File(file))
    api.post(URL, {"name": "app", "archive": digest})
    asyncio.run(builder.carry_out(actions.claim()))
    assert words in TemplateVersion.objects.get(template__name="app").message
