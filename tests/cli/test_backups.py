"""`cubeweb backup` and `cubeweb restore`, on homes whose clusters do not run."""

import contextlib
import fcntl
import hashlib
import json
import shutil
import subprocess
import zipfile
from datetime import datetime, timedelta

import pytest

from cubespec import tls
from cubeweb.local.claims import lock_home
from cubeweb.local.membership import Membership
from tests.support.cluster import CUBEWEB
from tests.support.homes import Machine
from tests.support.postgres import Postgres
from tests.support.seaweed import Seaweed

STATE = b"the memory of a paused sandbox"
DIGEST = hashlib.sha256(STATE).hexdigest()
STORED = f"control/states/{DIGEST[:2]}/{DIGEST}"
VOLUME = "nodes/node-1/volumes/vhere.ext4"
FILL = f"""
from datetime import timedelta
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.utils import timezone
from apps.accounts.models import Project
from apps.nodes.models import Node
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Blob, Sandbox, TemplateVersion, Volume

call_command("migrate", verbosity=0)
project, version = Project.objects.get(), TemplateVersion.objects.get()
here = Node.objects.create(name="node-1", token_digest="1", ready=True)
far = Node.objects.create(name="far", token_digest="2", certificate="pinned")
for name, node in (("here", here), ("there", far)):
    Volume.objects.create(id=f"v{{name}}", name=name, project=project, node=node, size=1 << 30, used=1)
common = dict(project=project, template=version.template, template_version=version, node=here, generation=1)
for state in ("Running", "Starting"):
    Sandbox.objects.create(name=state.lower(), state=state, **common)
paused = Sandbox.objects.create(
    name="paused", state="Paused", saved_state={{"generation": 1}}, env={{"名": "\\n"}}, **common,
    expires_at=timezone.now() + timedelta(days=1),
)
blobs.store({DIGEST!r}, ContentFile({STATE!r}))
paused.blobs.add({DIGEST!r})
Blob.objects.create(pk="0" * 64, size=1)
Blob.objects.update(used_at=timezone.now() - timedelta(days=1))
"""
READ = """
from apps.sandboxes.models import Blob, Sandbox, Volume
result = {it["name"]: it for model in (Sandbox, Volume) for it in model.objects.values()}
result["blobs"] = dict(Blob.objects.values_list("pk", "used_at"))
"""


def make_volume(path):
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.write(b"first")
        file.seek(40 << 20)
        file.write(b"middle" * 50_000)
        file.truncate(64 << 20)


@contextlib.contextmanager
def locked_as_by_qemu(path):
    with path.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_SH, 1, 100)
        yield


def rewritten(archive, to, change):
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(to, "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        manifest = json.loads(members.pop("manifest.json"))
        change(members, manifest)
        for name, data in {**members, "manifest.json": json.dumps(manifest)}.items():
            new.writestr(name, data)
    return to


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("source") / "home")
    machine.evaluate(FILL)
    make_volume(machine.home.path / VOLUME)
    machine.archive = machine.home.path.with_name("cluster.zip")
    machine.summary = machine.said("backup", machine.archive)
    return machine


@pytest.fixture
def copy(source, tmp_path):
    return Machine(shutil.copytree(source.home.path, tmp_path / "copy"))


@pytest.fixture
def target(tmp_path):
    return Machine(tmp_path / "target")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.long)])
def any_target(request, target):
    with contextlib.ExitStack() as held:
        if request.param == "postgresql":
            target.env["CUBEWEB_DATABASE_URL"] = held.enter_context(Postgres()).url()
        yield target


def test_a_backup_is_private_and_accounts_for_everything(source):
    assert source.archive.stat().st_mode & 0o777 == 0o600
    for line in ("Paused sandboxes 1", "Snapshots 0", "Volumes 1", "Running sandboxes: 1"):
        assert line in source.summary
    assert "default/there on far, another machine. Run `cubeweb backup` there." in source.summary
    used_at = source.evaluate(READ)["blobs"]
    assert used_at[DIGEST][:10] > used_at["0" * 64][:10]


def test_a_failed_restore_can_be_tried_again_and_then_brings_all_back(source, any_target, tmp_path):
    def spoil_the_last_step(members, _):
        members["volumes/node-1/vhere/0"] = members["volumes/node-1/vhere/0"].replace(b"first", b"worst")

    def age(_, manifest):
        manifest["created_at"] = str(datetime.fromisoformat(manifest["created_at"]) - timedelta(days=90))

    spoilt = rewritten(source.archive, tmp_path / "spoilt.zip", spoil_the_last_step)
    assert "volumes/node-1/vhere/0 has another checksum" in any_target.refusal("restore", spoilt)
    assert any_target.files() == set()

    any_target.said("restore", rewritten(source.archive, tmp_path / "old.zip", age))
    for name in (STORED, VOLUME, "control/secret-key"):
        assert (any_target.home.path / name).read_bytes() == (source.home.path / name).read_bytes()
    assert (any_target.home.path / VOLUME).stat().st_blocks * 512 < 1 << 20
    before, after = source.evaluate(READ), any_target.evaluate(READ)
    was, now = (datetime.fromisoformat(it["paused"].pop("expires_at")) for it in (before, after))
    assert (now - was).days == 90
    assert [after[it] for it in ("paused", "here")] == [before[it] for it in ("paused", "here")]
    assert [after[it]["state"] for it in ("running", "starting")] == ["Failed", "Pending"]
    assert (after["running"]["reason"], list(after["blobs"])) == ("Restored", [DIGEST])
    assert "already has data" in any_target.refusal("restore", source.archive)
    assert "Paused sandboxes 1" in any_target.said("backup", tmp_path / "again.zip")


@pytest.mark.long
def test_a_restore_that_was_killed_does_not_block_the_next(source, target):
    killed_at_its_end = (
        "import os, sys; from cubeweb.backups.journal import Journal; from cubeweb.cli import main;"
        "Journal.close = lambda _: os._exit(9); main()"
    )
    command = [CUBEWEB[0], "-c", killed_at_its_end, "restore", source.archive]
    assert subprocess.run(command, env=target.env).returncode == 9
    assert (VOLUME in target.files(), target.home.database.exists()) == (True, False)
    target.said("restore", source.archive)
    assert target.files() == {STORED, VOLUME, "control/secret-key", "control/db.sqlite3"}


CHANGES = {
    "is from a newer CubeWeb. Upgrade": lambda _, manifest: manifest.update(format=manifest["format"] + 1),
    "it has nodes.9999_later": lambda _, it: it["control_plane"]["migrations"].append(
        ["nodes", "9999_later"]
    ),
    "unsafe path: '../escaped'": lambda members, _: members.update({"../escaped": b""}),
    "unsafe path: '/escaped'": lambda members, _: members.update({"/escaped": b""}),
    "manifest.json is missing or": lambda _, it: it["volumes"]["saved"][0].update(node="../escaped"),
    f"states/{DIGEST} has another checksum": lambda members, _: members.update({f"states/{DIGEST}": b"x"}),
    "nodes_node.jsonl is missing": lambda members, _: members.pop("database/nodes_node.jsonl"),
}


@pytest.mark.parametrize("cause", CHANGES)
@pytest.mark.long
def test_a_wrong_archive_is_refused_with_the_cause(source, target, tmp_path, cause):
    assert cause in target.refusal("restore", rewritten(source.archive, tmp_path / "a.zip", CHANGES[cause]))
    assert target.files() == set()


def test_a_cut_archive_is_refused(source, target, tmp_path):
    (cut := tmp_path / "cut.zip").write_bytes(source.archive.read_bytes()[:-100])
    assert "is cut short" in target.refusal("restore", cut)


def test_a_home_that_is_in_use_or_has_another_key_is_left_alone(source, target):
    with lock_home(target.home):
        assert "already runs" in target.refusal("restore", source.archive)
    other = Machine(target.home.path, CUBEWEB_SECRET_KEY="k" * 50)
    assert "is not the archive's key" in other.refusal("restore", source.archive)
    key = target.home.secret_key()
    assert "already has data" in target.refusal("restore", source.archive)
    assert target.home.secret_key() == key


def test_a_backup_that_cannot_be_whole_leaves_no_file(source, copy, target, tmp_path):
    (out := tmp_path / "out").mkdir()
    assert "neither a cluster nor a node" in target.refusal("backup", out / "a.zip")
    assert "already exists" in copy.refusal("backup", source.archive)
    with locked_as_by_qemu(copy.home.path / VOLUME):
        assert "default/here on node-1" in copy.refusal("backup", out / "a.zip")
    (copy.home.path / STORED).write_bytes(b"rot")
    assert "It is needed by sandbox/paused" in copy.refusal("backup", out / "a.zip")
    assert list(out.iterdir()) == []


@pytest.mark.long
def test_state_goes_to_and_from_s3_with_a_key_from_the_environment(source, tmp_path):
    with Seaweed(tmp_path / "weed") as store:
        key = source.home.secret_key()
        remote = Machine(tmp_path / "remote", CUBEWEB_SECRET_KEY=key, **store.settings)
        remote.said("restore", source.archive)
        assert (remote.files(), len(store.keys())) == ({VOLUME, "control/db.sqlite3"}, 1)
        remote.said("backup", tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert (archive.read(f"states/{DIGEST}"), archive.read("secret-key")) == (STATE, key.encode())


def test_a_joined_node_keeps_its_membership_and_its_idle_volumes(target, tmp_path):
    node = Machine(tmp_path / "node")
    node.home.create()
    identity, url = tls.Identity.generate("far"), "https://127.0.0.1:9"
    Membership(name="far", url=url, token="secret", cluster_certificate="", identity=identity).save(node.home)
    make_volume(idle := node.home.node("far") / "volumes/vidle.ext4")
    with locked_as_by_qemu(shutil.copy(idle, idle.with_stem("vbusy"))):
        assert "--skip-busy-volumes" in node.refusal("backup", tmp_path / "a.zip")
        said = node.said("backup", tmp_path / "a.zip", "--skip-busy-volumes")
    assert "Membership far Volumes 1 Not in the archive: Volume vbusy on far, which was in use." in said
    assert "cubeweb node run" in target.said("restore", tmp_path / "a.zip")
    assert target.files() == {"control/membership.json", "nodes/far/volumes/vidle.ext4"}
    for name in target.files():
        assert (target.home.path / name).read_bytes() == (node.home.path / name).read_bytes()
        assert (target.home.path / name).stat().st_mode & 0o777 == 0o600


EARLY = """
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

state = MigrationExecutor(connection).migrate([("sandboxes", "0002_built_in_templates")])
version, project = (
    state.apps.get_model(it).objects.get() for it in ("sandboxes.TemplateVersion", "accounts.Project")
)
sandbox = state.apps.get_model("sandboxes.Sandbox").objects.create(
    name="early", project=project, template=version.template, template_version=version, requests={"cpu": 250}
)
sandbox.events.create(reason="Created")
"""
LATE = """
from apps.sandboxes.models import Event, Sandbox
sandbox = Sandbox.objects.get()
Event.objects.create(sandbox=sandbox, project=sandbox.project, reason="Later")
result = [sandbox.cpu_request, *Event.objects.values_list("project__name", "reason")]
"""


@pytest.mark.long
def test_an_archive_of_an_older_release_is_migrated_forward(any_target, tmp_path):
    early = Machine(tmp_path / "early")
    early.evaluate(EARLY)
    early.said("backup", tmp_path / "a.zip")
    any_target.said("restore", tmp_path / "a.zip")
    assert any_target.evaluate(LATE) == [250, ["default", "Created"], ["default", "Later"]]


WRITE_MEANWHILE = """
import threading
from django.db import connection
from apps.accounts.models import Project
from cubeweb.backups.rows import one_moment

def write():
    Project.objects.create(name="meanwhile")
    connection.close()

with one_moment():
    result = [Project.objects.count()]
    (writer := threading.Thread(target=write, daemon=True)).start()
    writer.join(60)
    result.append(Project.objects.count())
result.append(Project.objects.count())
"""


@pytest.mark.long
def test_the_dump_sees_one_moment_and_holds_up_no_writer(any_target):
    any_target.said("migrate")
    assert any_target.evaluate(WRITE_MEANWHILE) == [1, 1, 2]


def test_an_encrypted_backup_needs_its_key_and_restores_into_an_encrypted_store(copy, target, tmp_path):
    encrypting = {"CUBEWEB_ENCRYPT": "backups,store", "CUBEWEB_ENCRYPTION_KEYS": "k" * 32}
    assert "needs a key" in Machine(copy.home.path, CUBEWEB_ENCRYPT="backups").refusal(
        "backup", tmp_path / "a"
    )
    Machine(copy.home.path, **encrypting).said("backup", archive := tmp_path / "encrypted")
    assert not zipfile.is_zipfile(archive)
    assert "not in CUBEWEB_ENCRYPTION_KEYS" in target.refusal("restore", archive)
    keyed = Machine(target.home.path, **encrypting)
    (cut := tmp_path / "cut").write_bytes(archive.read_bytes()[:-1])
    assert "is cut short" in keyed.refusal("restore", cut)
    keyed.said("restore", archive)
    assert STATE not in (target.home.path / STORED).read_bytes()
    decrypting = Machine(target.home.path, CUBEWEB_ENCRYPTION_KEYS="k" * 32)
    assert "and 1 files in the store" in decrypting.said("reencrypt")
    assert (target.home.path / STORED).read_bytes() == STATE


def test_an_incremental_archive_holds_only_what_changed(source, copy, target, tmp_path):
    (folder := tmp_path / "archives").mkdir()
    full, second, third = shutil.copy(source.archive, folder / "full.zip"), folder / "2.zip", folder / "3.zip"
    with (copy.home.path / VOLUME).open("r+b") as file:
        file.write(b"later")
    copy.said("backup", second, "--base", full)
    assert "A restore also reads 2.zip, full.zip." in copy.said("backup", third, "--base", second)
    held = [
        [it for it in zipfile.ZipFile(path).namelist() if it.startswith(("states/", "volumes/"))]
        for path in (second, third)
    ]
    assert held == [["volumes/node-1/vhere/0"], []]

    folder = folder.rename(tmp_path / "moved")
    (folder / "2.zip").rename(folder / "aside")
    assert "needs 2.zip" in target.refusal("restore", folder / "3.zip")
    shutil.copy(folder / "full.zip", folder / "2.zip")
    assert "is not the archive that" in target.refusal("restore", folder / "3.zip")
    (folder / "aside").rename(folder / "2.zip")
    target.said("restore", folder / "3.zip")
    for name in (VOLUME, STORED):
        assert (target.home.path / name).read_bytes() == (copy.home.path / name).read_bytes()


def test_an_archive_of_format_1_has_each_volume_in_one_member(source, target, tmp_path):
    def join(members, manifest):
        (volume,) = manifest["volumes"]["saved"]
        name = "volumes/node-1/vhere"
        members[name] = b"".join(members.pop(f"{name}/{it}") for it in volume.pop("segments"))
        manifest |= {
            "format": 1,
            "members": {it: hashlib.sha256(data).hexdigest() for it, data in members.items()},
        }
        del manifest["inherited"]

    target.said("restore", rewritten(source.archive, tmp_path / "old.zip", join))
    assert (target.home.path / VOLUME).read_bytes() == (source.home.path / VOLUME).read_bytes()
