"""Probes, and what a restart policy makes of an end."""

import pytest

from tests.support.waiting import until
from tests.vm.counter import change

QUICK = {"periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1}
SERVE = "python3 -m http.server 8080 --bind 127.0.0.1 &>/dev/null & echo $! > pid"


@pytest.mark.parametrize(
    ("action", "mend", "spoil", "why"),
    [
        ({"exec": {"command": ["cat", "ok"]}}, "touch ok", "rm ok", "status 1. cat: ok: No such file"),
        ({"tcpSocket": {"port": 8080}}, SERVE, "kill $(< pid)", "Nothing listens on port 8080"),
        ({"httpGet": {"port": 8080, "path": "/ok"}}, f"touch ok; {SERVE}", "rm ok", "HTTP status 404"),
    ],
    ids=["command", "tcp", "http"],
)
def test_readiness_follows_the_probe(cluster, action, mend, spoil, why):
    sandbox = cluster.create(probes={"readiness": action | QUICK})
    assert not sandbox["ready"]
    cluster.shell(sandbox, mend)
    cluster.reaches(sandbox, "Running", ready=True)
    change(cluster, sandbox, "pause")
    change(cluster, sandbox, "resume")
    cluster.reaches(sandbox, "Running", ready=True)
    cluster.shell(sandbox, spoil)
    cluster.reaches(sandbox, "Running", ready=False)
    assert why in cluster.events(sandbox)[-1]["message"]


def test_liveness_waits_for_startup_and_then_restarts_it(cluster):
    probes = {
        "startup": {"exec": {"command": ["cat", "started"]}, **QUICK, "failureThreshold": 1000},
        "liveness": {"exec": {"command": ["cat", "alive"]}, **QUICK},
    }
    sandbox = cluster.create(probes=probes, restart_policy="OnFailure", command=["sleep", "infinity"])
    cluster.shell(sandbox, "touch alive started")
    cluster.reaches(sandbox, "Running", ready=True, restarts=0)
    cluster.shell(sandbox, "rm alive")
    cluster.reaches(sandbox, "Running", ready=False, restarts=1)
    assert any("Its liveness probe failed" in event["message"] for event in cluster.events(sandbox))


def test_a_command_that_keeps_failing_backs_off_with_its_log_at_hand(cluster):
    sandbox = cluster.submit(command=["sh", "-c", "echo boom; exit 3"], restart_policy="Always")
    waiting = cluster.reaches(sandbox, "Restarting", reason="CrashLoopBackOff")
    assert (waiting["exit_code"], waiting["restarts"] >= 1) == (3, True)
    until(lambda: cluster.api.get(f"sandboxes/{sandbox['id']}/logs/").text == "boom\n")


def test_a_killed_vm_is_started_anew_if_its_policy_asks(cluster):
    sandbox = cluster.create(restart_policy="OnFailure")
    cluster.qemu(sandbox).kill()
    cluster.reaches(sandbox, "Running", restarts=1, node=sandbox["node"])
