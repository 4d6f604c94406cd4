"""The SDK's `Volume` class, unchanged, against real VMs."""

import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import e2b
import pytest
from e2b import Sandbox, Volume

from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("sdk")


def test_files_with_no_sandbox_and_then_beside_one(cluster):
    volume, data = Volume.create("of-the-sdk"), os.urandom(1 << 20)

    def write(name):
        """A node boots its first sandbox of this size, which on a busy machine outlasts a call."""
        try:
            return volume.write_file(f"/d/{name}", io.BytesIO(data))
        except e2b.ServiceBusyException as busy:
            if "The sandbox is Starting" not in str(busy):
                raise

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: until(lambda: write(name), 300), "abc"))
    assert (len(cluster.call("GET", "sandboxes/")["results"]), Sandbox.list().next_items()) == (1, [])
    assert Volume.connect(volume.volume_id).read_file("d/../d/b", format="bytes") == data

    made = volume.make_dir("/d/in/deep", uid=5, mode=0o700, force=True)
    assert (made.path, made.uid, made.gid, made.mode) == ("/d/in/deep", 5, 1000, 0o700)
    volume.update_metadata("/d/a", gid=7, mode=0o600)
    replaced = volume.write_file("/d/a", "new")
    assert (replaced.size, replaced.uid, replaced.gid, replaced.mode) == (3, 1000, 7, 0o600)
    assert [it.path for it in volume.list("/d", depth=2)] == ["/d/a", "/d/b", "/d/c", "/d/in", "/d/in/deep"]

    sandbox = Sandbox.create(volume_mounts={"/data": volume})
    sandbox.commands.run("cd /data/d; echo ' and more' >> a; ln -s a near; ln -s /etc far")
    assert (volume.read_file("/d/near"), volume.get_info("/d/far").target) == ("new and more\n", "/etc")
    for why, attempt in (
        ("File exists", lambda: volume.write_file("/d/a", "lost", force=False)),
        ("File exists", lambda: volume.make_dir("/d")),
        ("not found", lambda: volume.make_dir("/no/parent")),
        ("not found", lambda: volume.remove("/missing")),
        ("not found", lambda: volume.read_file("/../../etc/passwd")),
        ("Not a regular file", lambda: volume.read_file("/d")),
        ("leads out of the volume", lambda: volume.write_file("/d/far/lost", "")),
        ("top folder", lambda: volume.remove("/")),
        ("in use by base-", lambda: Volume.destroy(volume.volume_id)),
    ):
        with pytest.raises(Exception, match=why):
            attempt()
    volume.remove("/d")
    assert (volume.exists("/d"), volume.list("/")) == (False, [])

    sandbox.kill()
    assert (Volume.destroy(volume.volume_id), Volume.destroy(volume.volume_id)) == (True, False)
    until(lambda: not cluster.call("GET", "sandboxes/")["results"])


@pytest.mark.long
def test_its_sandbox_stays_for_a_slow_upload_and_ends_when_idle(cluster):
    def sandboxes():
        return cluster.call("GET", "sandboxes/")["results"]

    cluster.call("POST", "volumes/", {"name": "small", "size": "16Mi"})
    volume = Volume.connect(next(it.volume_id for it in Volume.list() if it.name == "small"))
    volume.write_file("/kept", "old")
    with pytest.raises(e2b.VolumeException, match="No space left"):
        volume.write_file("/kept", bytes(20 << 20))
    (first,) = sandboxes()

    class Slow(io.RawIOBase):
        pieces = [b"early ", b"late"]

        def read(self, _):
            if len(self.pieces) == 1:
                end = datetime.fromisoformat(first["expires_at"]).timestamp()
                until(lambda: time.time() > end + 5, 120)
            return self.pieces.pop(0) if self.pieces else b""

    assert volume.write_file("/slow", Slow()).size == len("early late")
    assert [it["id"] for it in sandboxes()] == [first["id"]]
    until(lambda: not sandboxes(), 150)
    assert [(it.name, volume.read_file(it.path)) for it in volume.list("/")] == [
        ("kept", "old"),
        ("slow", "early late"),
    ]
    assert Volume.destroy(volume.volume_id)
