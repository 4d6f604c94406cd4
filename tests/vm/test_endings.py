"""The main command, logs, and the ways in which a sandbox ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import until


def logs(cluster, sandbox, **query):
    return cluster.api.get(f"sandboxes/{sandbox['id']}/logs/", params=query).text


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (["true"], ("Succeeded", "Completed", 0)),
        (["sh", "-c", "exit 9"], ("Failed", "Error", 9)),
        (["nope"], ("Failed", "CannotRun", 127)),
        (["sh", "-c", "exec tail /dev/zero"], ("Failed", "OOMKilled", 137)),
    ],
)
def test_a_sandbox_ends_with_its_main_command(cluster, command, ending):
    state, reason, exit_code = ending
    sandbox = cluster.reaches(cluster.submit(command=command), state)
    assert (sandbox["reason"], sandbox["exit_code"]) == (reason, exit_code)
    assert not cluster.qemus(sandbox)
    assert cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json={"command": ["id"]}).status_code == 409


def test_logs_are_followed_live_and_outlast_the_vm(cluster):
    sandbox = cluster.create(command=["sh", "-c", "mkfifo go; echo one; cat go >&2; echo three"])
    with cluster.spawn_cli("logs", "-f", sandbox["name"]) as follower:
        assert follower.stdout.readline() == b"one\n"
        cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json={"command": ["sh", "-c", "echo two > go"]})
        assert (follower.stdout.read(), follower.wait()) == (b"two\nthree\n", 0)
    cluster.reaches(sandbox, "Succeeded")
    assert (logs(cluster, sandbox), logs(cluster, sandbox, tail=1)) == ("one\ntwo\nthree\n", "three\n")
    assert [it["reason"] for it in cluster.events(sandbox)] == [
        "Created",
        "Scheduled",
        "Started",
        "Completed",
    ]


def test_a_guest_that_crashes_shows_its_console(cluster):
    sandbox = cluster.create()
    cluster.shell(sandbox, "echo last words > /dev/console", user="root")
    until(lambda: "last words" in logs(cluster, sandbox, source="console"))
    crash = {"command": ["sh", "-c", "echo c > /proc/sysrq-trigger"], "user": "root"}
    assert cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json=crash).json()["code"] == "disconnected"
    assert "The end of its console" in cluster.reaches(sandbox, "Failed", reason="VMStopped")["message"]
    assert "Kernel panic" in logs(cluster, sandbox, source="console")


def test_a_killed_qemu_is_noticed(cluster):
    sandbox = cluster.create(command=["sleep", "1000"])
    cluster.qemu(sandbox).kill()
    cluster.reaches(sandbox, "Failed", reason="VMStopped")


def test_a_lifetime_ends_unless_it_is_extended(cluster):
    sandbox = cluster.create(lifetime=3600)
    cluster.call("POST", f"sandboxes/{sandbox['id']}/extend/", {"lifetime": 0.5})
    until(lambda: cluster.api.get(f"sandboxes/{sandbox['id']}/").status_code == 404)
    assert [it["reason"] for it in cluster.events(sandbox)][-2:] == ["Expired", "Stopped"]
    assert not cluster.qemus(sandbox)


@pytest.mark.long
def test_a_vm_that_cannot_start_shows_its_console_in_its_events(cluster, no_pool):
    (cluster.home / "nodes/node-1/images/garbage.squashfs").write_bytes(bytes(1 << 20))
    cluster.call("POST", "templates/", {"name": "broken"})
    cluster.manage(
        "from apps.sandboxes.models import Template;"
        "from apps.sandboxes.actions.templates import set_contents;"
        "set_contents(Template.objects.get(name='broken').current, 'garbage', {})"
    )
    sandbox = cluster.submit(template="broken", node_name="node-1")
    failure, *_ = until(lambda: [it for it in cluster.events(sandbox) if it["reason"] == "StartFailed"])
    assert "cannot mount /dev/vd" in failure["message"]
    assert "The end of its console:" in failure["message"]
    assert "cannot mount" in failure["message"].partition("The end of its console:")[2]
    cluster.delete(sandbox)
    until(lambda: [it["state"] for it in cluster.call("GET", "templates/broken/")["snapshots"]] == ["Failed"])
    assert not cluster.processes("qemu-system")


def test_deletes_at_any_moment_leave_nothing_behind(cluster, no_pool):
    def create_and_delete(number):
        sandbox = cluster.submit(command=["true"] if number % 2 else [])
        for _ in range(number % 4):  # Pending, Starting, Running or finished.
            if sandbox["state"] in ("Pending", "Starting") or (
                sandbox["command"] and sandbox["state"] == "Running"
            ):
                sandbox = cluster.call("GET", f"sandboxes/{sandbox['id']}/", after_version=sandbox["version"])
        cluster.delete(sandbox)

    until(cluster.is_tidy)
    before = cluster.footprint()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_and_delete, range(16)))
    until(lambda: cluster.footprint() == before)
    assert "Traceback" not in "".join(
        line for line in cluster.log.splitlines() if line.startswith(("web", "scheduler"))
    )


def test_a_frozen_guest_does_not_hold_a_caller_past_its_timeout(cluster):
    sandbox = cluster.create()
    cluster.qemu(sandbox).suspend()
    response = cluster.api.post(
        f"sandboxes/{sandbox['id']}/exec/", json={"command": ["true"], "timeout": 0.1}
    )
    assert (response.status_code, response.json()["code"]) == (504, "no_answer")
    cluster.qemu(sandbox).resume()
    assert cluster.shell(sandbox, "echo thawed") == "thawed"


@pytest.mark.long
def test_a_damaged_snapshot_is_made_anew(cluster, no_pool):
    bystander = cluster.create(node_name="node-1")
    before = list(cluster.home.glob("nodes/node-1/snapshots/*"))
    (damaged,) = [it for it in before if it.name in " ".join(cluster.qemu(bystander).cmdline())]
    (damaged / "devices").unlink()
    (damaged / "devices").write_bytes(b"damaged")
    sandbox = cluster.create(node_name="node-1")
    assert [it["reason"] for it in cluster.events(sandbox)].count("StartFailed") == 1
    assert cluster.shell(bystander, "git --version").startswith("git version")
    cluster.delete(bystander)
    assert (damaged.exists(), len(list(damaged.parent.iterdir()))) == (False, len(before))
