"""Named snapshots, rollback and fork."""

import copy

from tests.support.waiting import until
from tests.vm.counter import Counter, change, counted

# Reads the kernel's generator as fast as it can, so any moment that forks share would show.
DRAW = "while :; do read -r uuid < /proc/sys/kernel/random/uuid; echo $uuid >> /dev/shm/drawn; done"


def test_a_rollback_brings_back_memory_and_disk(cluster):
    counter = Counter(cluster, name="agent")
    sandbox = counter.sandbox
    cluster.shell(sandbox, "echo good | tee on-disk > /dev/shm/in-memory")
    assert cluster.cli("snapshot", "agent", "before").stdout == b"snapshot/before created\n"
    counter.assert_it_carries_on(generation=1)

    cluster.shell(sandbox, "rm on-disk; echo bad > /dev/shm/in-memory")
    # The sandbox may end before the answer comes.
    cluster.cli("exec", "agent", "--", "bash", "-c", "kill -9 $(< /dev/shm/pid)")
    cluster.reaches(sandbox, "Failed")
    for _ in ("from its end", "while it runs"):
        cluster.cli("rollback", "agent", "before", check=True)
        counter.assert_it_carries_on()
        assert cluster.shell(sandbox, "cat on-disk /dev/shm/in-memory; rm on-disk") == "good\ngood"

    cluster.delete(sandbox)
    cluster.cli("run", "heir", "--snapshot=before", "--env=ROLE=heir", "--wait", check=True)
    cluster.call("DELETE", "snapshots/before/")
    counter.sandbox = cluster.call("GET", "sandboxes/heir/")
    counter.assert_it_carries_on()
    assert cluster.shell(counter.sandbox, "echo $ROLE; hostname") == "heir\nheir"


def test_forks_carry_on_each_as_itself(cluster):
    counter = Counter(cluster, labels={"team": "a"})
    forks = change(cluster, counter.sandbox, "fork", {"count": 3})["results"]
    assert [(it["state"], it["labels"]) for it in forks] == [("Running", {"team": "a"})] * 3
    facts = []
    for sandbox in (counter.sandbox, *forks):
        twin = copy.copy(counter)
        twin.sandbox = sandbox
        twin.assert_it_carries_on()
        assert counted(cluster, sandbox)[0] == 1
        script = "hostname; cat /etc/machine-id; head -c 16 /dev/urandom | md5sum; ls; touch $(hostname)"
        name, machine_id, random, files = cluster.shell(sandbox, script).splitlines()
        assert (name, files) == (sandbox["name"], "counted")
        facts += [
            machine_id,
            random,
            (cluster.get(sandbox)["node"], cluster.shell(sandbox, "hostname -I").split()[0]),
        ]
    assert len(set(facts)) == len(facts)
    assert cluster.call("GET", "snapshots/")["results"] == []


def test_no_process_of_a_fork_runs_before_it_has_its_own_randomness(cluster):
    parent = cluster.create(command=["bash", "-c", DRAW])
    forks = change(cluster, parent, "fork", {"count": 2})["results"]

    def drawn(sandbox):
        return set(cluster.shell(sandbox, "cat /dev/shm/drawn").split())

    until(lambda: drawn(forks[0]) - drawn(forks[1]) and drawn(forks[1]) - drawn(forks[0]))
    assert drawn(forks[0]) & drawn(forks[1]) <= drawn(parent)


def test_a_snapshot_can_start_from_its_disk(cluster):
    sandbox = cluster.create(name="source", mounts=[{"path": "/scratch"}])
    cluster.shell(sandbox, "echo kept | tee on-disk /scratch/note > /dev/shm/in-memory")
    cluster.said("snapshot", "source", "disk")
    cluster.said("rollback", "source", "disk", "--from-disk")
    cluster.said("delete", "snapshot", "disk")
    assert cluster.shell(sandbox, "cat on-disk /scratch/note; ls /dev/shm") == "kept\nkept"
