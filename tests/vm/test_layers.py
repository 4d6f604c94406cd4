"""A pause stores what changed, and what nothing needs any more goes from the store and the nodes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import until
from tests.vm.counter import Counter, change

MIB = 1 << 20
SUMS = "md5sum /dev/shm/ballast ballast"
FILL = f"head -c 30M /dev/urandom | tee ballast > /dev/shm/ballast; {SUMS}"


def stored(cluster):
    return {it: it.stat().st_size for it in cluster.home.glob("control/states/*/*")}


def cycle(cluster, sandbox):
    """The files that its pause added to the store."""
    before = stored(cluster)
    assert change(cluster, sandbox, "pause")["state"] == "Paused"
    added = {it: size for it, size in stored(cluster).items() if it not in before}
    assert change(cluster, sandbox, "resume")["state"] == "Running"
    return added


def test_only_changes_are_stored_and_superseded_ones_go(cluster):
    sandbox = cluster.create(node_name="node-1")
    cycle(cluster, sandbox)  # It stores the template's own files.
    sums = cluster.shell(sandbox, FILL)
    first = cycle(cluster, sandbox)
    assert sum(first.values()) > 60 * MIB
    for turn in range(7):  # Enough for its disk's layers to be merged.
        cluster.shell(sandbox, f"echo {turn} >> turns")
        last = cycle(cluster, sandbox)
        assert sum(last.values()) < 8 * MIB
    assert cluster.shell(sandbox, SUMS) == sums
    assert cluster.shell(sandbox, "cat turns").split() == list("0123456")

    cluster.shell(sandbox, "rm ballast /dev/shm/ballast")
    until(
        lambda: (
            cycle(cluster, sandbox) and not any(it.exists() for it, size in first.items() if size > 20 * MIB)
        )
    )
    parts = {it.name for it in (*first, *last, *cycle(cluster, sandbox))}
    cluster.delete(sandbox)
    cluster.manage("from apps.sandboxes.actions.blobs import prune_blobs; prune_blobs()")
    until(lambda: not parts & {it.name for it in (*stored(cluster), *cluster.home.glob("nodes/*/parts/*"))})


def test_a_snapshot_cuts_nobody_and_forks_share_their_parents_pages(cluster):
    parent = cluster.create(node_name="node-1")
    sums = cluster.shell(parent, FILL)
    with cluster.spawn_cli("exec", "-i", parent["name"], "--", "cat") as caller:

        def echo(line):
            caller.stdin.write(line)
            caller.stdin.flush()
            return caller.stdout.readline()

        assert echo(b"before\n") == b"before\n"
        cluster.call("POST", f"sandboxes/{parent['id']}/snapshots/", {"name": "layered"})
        before = stored(cluster)
        (fork,) = change(cluster, parent, "fork", {"count": 1})["results"]
        assert sum(size for it, size in stored(cluster).items() if it not in before) < 10 * MIB
        assert echo(b"after\n") == b"after\n"
        assert caller.communicate() == (b"", b"")
    assert caller.returncode == 0
    for sandbox in (fork, parent):
        assert cluster.shell(sandbox, SUMS) == sums
    layers = [it for it in cluster.qemu(fork).memory_maps() if "/part-" in it.path]
    assert sum(it.shared_clean + it.shared_dirty for it in layers) > 50 * MIB

    cluster.shell(parent, "echo changed | tee ballast > /dev/shm/ballast")
    elsewhere = cluster.create(snapshot="layered", node_name="node-2")
    assert [cluster.shell(it, SUMS) for it in (fork, elsewhere)] == [sums, sums]
    cluster.call("DELETE", "snapshots/layered/")


def test_a_preemption_does_not_wait_for_the_store(cluster):
    cluster.api.post("priority-classes/", json={"name": "layers-urgent", "value": 10})
    request = {"requests": {"disk": "101Gi"}, "node_name": "node-1"}
    counter, uploads = Counter(cluster, **request), cluster.home / "control/uploads"
    uploads.rename(away := uploads.with_name("away"))
    try:
        for generation in (2, 3):
            urgent = cluster.create(**request, priority_class="layers-urgent")
            cluster.reaches(counter.sandbox, "Pending", is_uploading=True)
            if generation == 2:
                cluster.delete(urgent)
                counter.assert_it_carries_on(generation=2)
        cluster.worker("node-1").kill()
    finally:
        away.rename(uploads)
    cluster.reaches(counter.sandbox, "Pending", is_uploading=False)
    until(lambda: not list(cluster.home.glob("nodes/node-1/held/*")))
    cluster.delete(urgent)
    counter.assert_it_carries_on(generation=3)


def test_attached_commands_lose_nothing_in_a_preemption(cluster):
    cluster.api.post("priority-classes/", json={"name": "layers-urgent", "value": 10})
    request = {"requests": {"disk": "101Gi"}, "node_name": "node-1"}
    sandbox, lines = cluster.create(**request), b"".join(b"%d\n" % it for it in range(400_000))
    slow_cat = "mkfifo go; head -c 1000; touch begun; cat go; cat; exit 3"
    with (
        cluster.spawn_cli("exec", "-i", sandbox["name"], "--", "sh", "-c", slow_cat) as caller,
        ThreadPoolExecutor() as pool,
    ):
        piped = pool.submit(caller.communicate, lines)
        counting = "touch counting; until [ -e done ]; do echo $((++n)); sleep 0.05; done"
        counted = pool.submit(cluster.shell, sandbox, counting)
        cluster.shell(sandbox, "until [ -e begun -a -e counting ]; do sleep 0.1; done")
        cluster.delete(cluster.create(**request, priority_class="layers-urgent"))
        cluster.reaches(sandbox, "Running", generation=2)
        cluster.shell(sandbox, ": > go; touch done")
        assert piped.result() == (lines, b"")
        numbers = list(map(int, counted.result().split()))
    assert (caller.returncode, numbers) == (3, list(range(1, len(numbers) + 1)))


@pytest.mark.long
def test_the_hundredth_pause_stores_what_the_second_did(cluster):
    sandbox = cluster.create()
    cluster.shell(sandbox, FILL)
    cycle(cluster, sandbox)
    added = []
    for turn in range(100):
        scribble = f"echo {turn} | dd of=$it bs=4k seek={turn * 71} conv=notrunc status=none"
        sums = cluster.shell(sandbox, f"for it in ballast /dev/shm/ballast; do {scribble}; done; {SUMS}")
        added.append(sum(cycle(cluster, sandbox).values()))
        assert cluster.shell(sandbox, SUMS) == sums
    assert sum(added[-20:]) < 2 * sum(added[:20])
    assert change(cluster, sandbox, "pause")["saved_bytes"] < 2 * 100 * MIB
