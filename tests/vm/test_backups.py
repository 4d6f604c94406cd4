"""From a running cluster on SQLite to a new home on PostgreSQL."""

import pytest

from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.vm.counter import change

DATA = {"mounts": [{"volume": "data", "path": "/data"}]}
DRAW = "head -c 1M /dev/urandom | tee on-disk > /dev/shm/in-memory"
READ = "sha256sum on-disk /dev/shm/in-memory"


@pytest.mark.long
def test_a_restored_cluster_carries_on_with_its_state_and_its_tokens(tmp_path):
    archive = tmp_path / "cluster.zip"
    with Cluster(tmp_path / "old/home") as old:
        old.call("POST", "volumes/", {"name": "data", "size": "1Gi"})
        sleeper, writer = old.create(name="sleeper"), old.create(**DATA)
        at_snapshot = old.shell(sleeper, f"{DRAW}; {READ}")
        old.said("snapshot", "sleeper", "earlier")
        at_pause = old.shell(sleeper, f"{DRAW}; {READ}")
        assert change(old, sleeper, "pause")["state"] == "Paused"
        on_volume = old.shell(writer, "head -c 1M /dev/urandom > /data/kept; sha256sum /data/kept")

        refused = old.cli("backup", archive)
        assert (refused.returncode, b"default/data on node-1" in refused.stderr) == (1, True)
        old.delete(writer)
        runner = old.create()
        port = old.call("GET", f"sandboxes/{runner['id']}/ports/80/")["token"]
        said = " ".join(old.said("backup", archive).split())
        for count in ("Paused sandboxes 1", "Snapshots 1", "Volumes 1", "Running sandboxes: 1"):
            assert count in said
        old.delete(runner)

    with Postgres() as postgres:
        new = Cluster(tmp_path / "new/home", CUBEWEB_DATABASE_URL=postgres.url())
        new.said("restore", archive)
        (disk,) = new.home.glob("nodes/node-1/volumes/*")
        assert disk.stat().st_blocks * 512 < disk.stat().st_size / 10
        with new:
            new.api.headers.update(old.headers)
            assert new.get(runner).items() >= {"state": "Failed", "reason": "Restored"}.items()
            assert new.call("GET", f"sandboxes/{runner['id']}/ports/80/")["token"] == port
            assert change(new, sleeper, "resume")["state"] == "Running"
            assert new.shell(sleeper, READ) == at_pause
            assert new.shell(new.create(snapshot="earlier"), READ) == at_snapshot != at_pause
            assert new.shell(new.create(**DATA), "sha256sum /data/kept") == on_volume
            new.delete_all()
