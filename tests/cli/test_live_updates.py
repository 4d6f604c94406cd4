"""What a process says when Redis does not take its live updates."""

from tests.support.homes import Machine

SENDING = """
import contextlib, redis, subprocess
from pathlib import Path
from django.conf import settings
from apps.common import live
from tests.support.waiting import until

def send():
    for _ in range(3):
        live.send("group", {})
    until(live._outbox().empty)  # The last has been taken, so the others have been tried.

def answers():
    with contextlib.suppress(redis.ConnectionError):
        return redis.Redis.from_url(settings.REDIS_URL).ping()

def lose_redis():
    path = Path(settings.REDIS_URL.removeprefix("unix://"))
    path.parent.mkdir(exist_ok=True)
    command = ["redis-server", "--port", "0", "--save", "", "--unixsocket", path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            until(answers)
            send()
        finally:
            server.terminate()
    send()
"""


def warnings_of(folder, steps):
    done = Machine(folder).run("manage", "shell", "--no-imports", "-c", SENDING + steps)
    assert done.returncode == 0, done.stderr
    return done.stderr.splitlines()


def test_a_command_on_a_stopped_cluster_does_not_warn(tmp_path):
    assert warnings_of(tmp_path, "send()") == []


def test_each_outage_is_one_warning(tmp_path):
    found = warnings_of(tmp_path, "lose_redis(); lose_redis()")
    assert [it.split(":")[0] for it in found] == ["Live updates are dropped until Redis is back"] * 2
