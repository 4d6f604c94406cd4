"""Usage and webhooks, of real work and across a restart of the control plane."""

import json
import time

from standardwebhooks import Webhook

from tests.support.receiver import Receiver
from tests.support.waiting import until
from tests.vm.counter import change

BURN = "import time; data = bytearray(b'x') * (64 << 20)\nwhile time.process_time() < 2: pass"


def burn_two_seconds(cluster, sandbox):
    """Of the host's CPU. A guest also counts the time for which a busy host did not run it."""
    qemu = cluster.qemu(sandbox)
    end = sum(qemu.cpu_times()[:2]) + 2
    while sum(qemu.cpu_times()[:2]) < end:
        assert cluster.execute(sandbox, "python3", "-c", BURN)["exit_code"] == 0


def test_usage_and_deliveries_go_on_across_a_pause_and_a_restart(cluster):
    def total():
        return json.loads(cluster.said("usage", "-l", "test=metered", "-o", "json"))["total"]

    with Receiver() as receiver:
        receiver.statuses = [503]
        secret = cluster.said(
            "webhook", "create", "told", receiver.url, "--event=sandbox.paused,job.completed"
        ).strip()
        began = time.monotonic()
        sandbox = cluster.create(name="metered", labels={"test": "metered"}, requests={"cpu": "500m"})
        watch = cluster.spawn_cli("get", "sandbox", "metered", "-w", "--no-headers")
        assert b"Running" in watch.stdout.readline()
        burn_two_seconds(cluster, sandbox)
        first = change(cluster, sandbox, "pause")["run_seconds"]
        paused_at = time.monotonic()
        until(lambda: receiver.received)

        cluster.said("restart")
        until(lambda: not cluster.cli("get", "nodes").returncode)
        assert cluster.get(sandbox)["run_seconds"] == first
        away = time.monotonic() - paused_at
        change(cluster, sandbox, "resume")
        cluster.delete(sandbox)
        ran = cluster.call("GET", "sandboxes/", state="Deleted", name="metered")["results"][-1]["run_seconds"]
        assert 2 < first <= ran < time.monotonic() - began - away
        assert b"sandbox/metered is gone\n" in iter(watch.stdout.readline, b"")
        watch.kill()
        watch.communicate()

        used = until(lambda: (it := total())["run_seconds"] > ran - 0.06 and it)
        assert abs(used["run_seconds"] - ran) < 0.06
        assert abs(used["cpu_requested"] - ran / 2) < 0.06
        assert (1.5 < used["cpu_used"] < 2 * ran, 0.03 * 2 < used["memory_used"] < ran) == (True, True)
        assert "metered" in cluster.said("usage", "--since", "7d", "--by", "user,label:test")

        cluster.said("job", "run", "told", "--image=base", "--", "true")
        until(lambda: cluster.said("webhook", "deliveries", "told").count("Delivered") == 2, 150)
    told = [Webhook(secret).verify(body, headers)["type"] for headers, body in receiver.at("/")]
    assert set(told) == {"sandbox.paused", "job.completed"}
    assert told.count("sandbox.paused") > 1
    cluster.said("delete", "webhook", "told")
