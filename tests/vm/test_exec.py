import asyncio
import contextlib
import http.client
import json
import os
import pty
import signal
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from socket import SHUT_RDWR

import pytest
from websockets.asyncio import client as asyncio_client
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.cluster import CUBEWEB
from tests.support.waiting import until


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def socket_url(cluster, box):
    return f"ws{cluster.url.removeprefix('http')}/api/v1/sandboxes/{box['id']}/exec/"


@contextlib.contextmanager
def interactive(cluster, box, *command, **options):
    with connect(socket_url(cluster, box), additional_headers=cluster.headers, proxy=None) as socket:
        socket.send(json.dumps({"command": command, **options}))
        assert json.loads(socket.recv(60))["event"] == "started"
        yield socket


def running(cluster, box):
    return cluster.call("GET", f"sandboxes/{box['id']}/processes/")["results"]


def test_outputs_stay_apart_and_the_status_comes_back(cluster, box):
    result = cluster.execute(box, "sh", "-c", "tr a-z A-Z; echo é > /dev/stderr; exit 3", stdin="shout")
    assert result == {
        "exit_code": 3,
        "timed_out": False,
        "stdout": "SHOUT",
        "stderr": "é\n",
        "truncated": False,
    }


def test_words_are_never_read_by_a_shell(cluster, box):
    assert cluster.execute(box, "echo", "$(id)", "a  'b'; c")["stdout"] == "$(id) a  'b'; c\n"


def test_environment_user_and_folder(cluster, box):
    options = {"env": {"EXTRA": "x y"}, "user": "root", "workdir": "/etc"}
    assert (
        cluster.shell(box, 'echo "$GREETING,$EXTRA,$(id -u),$HOME,$PWD"', **options)
        == "hello,x y,0,/root,/etc"
    )


@pytest.mark.parametrize(
    ("wish", "says"),
    [
        ({"command": ["nope"]}, "nope: command not found"),
        ({"command": ["/etc/passwd"]}, "Permission denied"),
        ({"command": ["id"], "user": "ghost"}, "no user named 'ghost'"),
        ({"command": ["id"], "workdir": "/nowhere"}, "/nowhere does not exist"),
        ({"command": []}, "command:"),
    ],
)
def test_a_command_that_cannot_start_says_why(cluster, box, wish, says):
    response = cluster.api.post(f"sandboxes/{box['id']}/exec/", json=wish)
    assert response.status_code == 400
    assert says in response.json()["message"]


def test_a_timeout_kills_the_command_and_its_children(cluster, box):
    result = cluster.execute(box, "sh", "-c", "sleep 1001 & sleep 1001", timeout=2)
    assert (result["timed_out"], result["exit_code"]) == (True, 137)
    until(lambda: cluster.execute(box, "pgrep", "-f", "sleep 1001")["exit_code"] == 1)
    assert cluster.cli("exec", box["name"], "--timeout=1s", "--", "sleep", "1000").returncode == 124
    assert cluster.cli("exec", box["name"], "--", "nope").returncode == 127


def test_output_streams_while_the_command_runs_and_it_can_be_signalled(cluster, box):
    wish = {"command": ["sh", "-c", "echo first; exec sleep 1000"], "stream": True}
    with cluster.api.stream("POST", f"sandboxes/{box['id']}/exec/", json=wish) as response:
        events = map(json.loads, response.iter_lines())
        pid = next(events)["pid"]
        assert next(events) == {"event": "stdout", "data": "first\n"}
        assert [it["pid"] for it in running(cluster, box)] == [pid]
        cluster.call("POST", f"sandboxes/{box['id']}/processes/{pid}/signal/", {"signal": signal.SIGTERM})
        assert list(events) == [{"event": "exit", "exit_code": 143, "timed_out": False, "signal": 15}]


def test_the_websocket_carries_bytes_both_ways(cluster, box):
    with interactive(cluster, box, "cat", stdin=True) as socket:
        for data in (b"\0\xff", b"again"):
            socket.send(data)
            assert socket.recv(60) == b"\x01" + data
        socket.send(json.dumps({"event": "end_input"}))
        assert json.loads(socket.recv(60))["exit_code"] == 0


def test_the_websocket_needs_credentials(cluster, box):
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        with pytest.raises(InvalidStatus):
            connect(socket_url(cluster, box), additional_headers=headers, proxy=None)


@pytest.mark.parametrize("how", ["websocket", "stream", "plain"])
def test_hanging_up_kills_the_command(cluster, box, how):
    if how == "websocket":
        with interactive(cluster, box, "sleep", "1000"):
            assert running(cluster, box)
    else:
        body = json.dumps({"command": ["sleep", "1000"], "stream": how == "stream"})
        connection = http.client.HTTPConnection(cluster.url.removeprefix("http://"))
        connection.request("POST", f"/api/v1/sandboxes/{box['id']}/exec/", body, cluster.headers)
        until(lambda: running(cluster, box))
        connection.close()
    until(lambda: not running(cluster, box))


def test_a_background_child_neither_holds_up_the_answer_nor_dies(cluster, box):
    cluster.shell(box, "mkfifo go; (cat go; echo noise; touch survived) &")
    cluster.shell(box, "echo > go")
    until(lambda: cluster.execute(box, "test", "-e", "survived")["exit_code"] == 0)


def test_many_commands_run_at_once(cluster, box):
    """Each waits at a gate that opens only when all of them are there."""
    cluster.shell(box, "mkfifo gate")

    def wait_at_gate(number):
        return cluster.execute(box, "sh", "-c", f"exec 3<>gate; read line <&3; echo {number}")["stdout"]

    with ThreadPoolExecutor(30) as pool:
        answers = pool.map(wait_at_gate, range(30))
        until(lambda: len(running(cluster, box)) == 30, interval=0.5)
        cluster.shell(
            box, "exec 3<>gate; seq 30 >&3; while pgrep -f 'read [l]ine' >/dev/null; do sleep 0.2; done"
        )
        assert list(answers) == [f"{number}\n" for number in range(30)]


def test_a_stalled_reader_holds_up_only_its_own_command(cluster, box):
    with interactive(cluster, box, "yes") as socket:
        assert socket.recv(60).startswith(b"\x01y\n")
        written = "grep wchar /proc/$(pgrep -x yes)/io"
        until(lambda: cluster.shell(box, written) == cluster.shell(box, written))
        assert int(cluster.shell(box, written).split()[1]) < 64 << 20
        socket.socket.shutdown(SHUT_RDWR)
        socket.close_timeout = 0
    until(lambda: not running(cluster, box))


def test_collected_output_is_bounded(cluster, box):
    result = cluster.execute(box, "sh", "-c", "yes | head -c 5M")
    assert (len(result["stdout"]), result["truncated"], result["exit_code"]) == (4 << 20, True, 0)


def test_the_command_line_pipes_large_binary_data(cluster, box):
    data = os.urandom(6 << 20)
    assert cluster.cli("exec", "-i", box["name"], "--", "cat", stdin=data).stdout == data
    assert cluster.cli("exec", "-i", box["name"], "--", "head", "-c", "1", stdin=data).stdout == data[:1]


def test_ctrl_c_is_the_commands_to_handle(cluster, box):
    script = "trap 'exit 42' INT; echo ready; while :; do sleep 1; done"
    with cluster.spawn_cli("exec", box["name"], "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 42


def test_a_terminal_has_a_size_and_takes_keys(cluster, box):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (33, 111))
    command = [*CUBEWEB, "exec", "-it", box["name"], "--", "sh", "-c", "stty size; exec cat"]
    env = {name: value for name, value in cluster.env.items() if name not in ("LINES", "COLUMNS")}
    with (
        subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs) as process,
        open(ours, "rb+", 0) as screen,
    ):
        os.close(theirs)
        assert screen.readline() == b"33 111\r\n"
        screen.write(b"\x03")
        assert process.wait(60) == 128 + signal.SIGINT


def test_the_agent_outlives_an_attempt_to_kill_everything(cluster, box):
    cluster.execute(box, "sh", "-c", "kill -9 1 -1; kill -INT 1; kill -TERM 1", user="root")
    assert cluster.shell(box, "echo alive") == "alive"


def test_hanging_up_at_any_moment_leaks_no_command(cluster, box):
    body = json.dumps({"command": ["sleep", "1000"], "stream": True})
    connections = [http.client.HTTPConnection(cluster.url.removeprefix("http://")) for _ in range(30)]
    for connection in connections:
        connection.request("POST", f"/api/v1/sandboxes/{box['id']}/exec/", body, cluster.headers)
    for connection in connections:  # Each call lets the others get a little further.
        running(cluster, box)
        connection.close()
    until(lambda: not running(cluster, box))


def test_hanging_up_behind_unread_input_kills_the_command(cluster, box):
    async def flood_and_hang_up():
        socket = await asyncio_client.connect(
            socket_url(cluster, box), additional_headers=cluster.headers, proxy=None
        )
        await socket.send(json.dumps({"command": ["sleep", "1000"], "stdin": True}))

        async def flood():
            while True:
                await socket.send(bytes(1 << 16))
                await asyncio.sleep(0)

        flooding = asyncio.create_task(flood())
        async with asyncio.timeout(60):
            assert [json.loads(await socket.recv())["event"] for _ in range(2)] == [
                "started",
                "input_stalled",
            ]
        flooding.cancel()
        socket.transport.abort()

    asyncio.run(flood_and_hang_up())
    until(lambda: not running(cluster, box))


def test_a_shell_on_a_terminal_ends_with_its_piped_input(shared_cluster, box):
    said = shared_cluster.said("exec", "-it", box["name"], "--", "bash", stdin=b"echo $((6 * 7))\n")
    assert "42\r\n" in said
