"""OpenSSH, rsync and plain TCP into sandboxes."""

import json
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import CUBEWEB, clean_environment
from tests.support.hosts import free_ports
from tests.support.waiting import until

ECHO = """
import shutil, socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"end")
server = socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Echo)
print(flush=True)
server.serve_forever()
"""
ODD = 'it\'s "odd" $HOME\nand long'


class Laptop:
    """It has only a stored login and ssh's configuration, as an editor does."""

    def __init__(self, cluster, folder):
        (home := folder / "it's a 100% home").mkdir()
        self.token = cluster.call("POST", "tokens/", {"name": "laptop"})
        (home / "login.json").write_text(
            json.dumps({"CUBEWEB_URL": cluster.url, "CUBEWEB_TOKEN": self.token["token"]})
        )
        self.env, self.config = clean_environment(CUBEWEB_HOME=home), folder / "config"
        self.config.write_text(self.cubeweb("ssh", "--config").stdout)

    def cubeweb(self, *words, **options):
        return subprocess.run(
            [*CUBEWEB, *words], env=self.env, capture_output=True, text=True, input="", **options
        )

    def start(self, program, *words):
        own = ["-e", f"ssh -F {self.config}"] if program == "rsync" else ["-F", self.config]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([program, *own, *map(str, words)], env={"PATH": os.environ["PATH"]}, **pipes)

    def run(self, *words, stdin=b""):
        output, errors = (process := self.start(*words)).communicate(stdin)
        assert (process.returncode, errors) == (0, b"")
        return output


@pytest.fixture
def laptop(cluster, tmp_path):
    return Laptop(cluster, tmp_path)


def serve_echo(cluster, sandbox):
    cluster.shell(sandbox, 'exec 3< <(setsid python3 -c "$ECHO"); read <&3', env={"ECHO": ECHO})


def echoed(port, data=b"hello"):
    with socket.create_connection(("127.0.0.1", port)) as connection, ThreadPoolExecutor() as pool:
        answer = pool.submit(connection.makefile("rb").read)
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return answer.result()


def audited(cluster, action, sandbox):
    return [
        it["details"]
        for it in cluster.call("GET", "audit/", action=action)["results"]
        if sandbox["id"] in it["target"]
    ]


def test_ssh_scp_and_rsync_work_on_base(cluster, laptop, tmp_path):
    sandbox, data = cluster.create(name="dev", env={"ODD": ODD}), os.urandom(2 << 20)
    result = laptop.cubeweb("ssh", "dev", "--", 'printf %s "$USER $ODD"; echo no >&2; exit 3')
    assert (result.returncode, result.stdout, result.stderr) == (3, f"user {ODD}", "no\n")
    assert laptop.run("ssh", "root@dev.cubeweb", "id -un; echo $HOME; umask") == b"root\n/root\n0022\n"
    shown = laptop.run("ssh", "-tt", "dev.cubeweb", stdin=b'tty; echo "<${#ODD}>"; exit\n').decode()
    assert ("/dev/pts/" in shown, f"<{len(ODD)}>" in shown) == (True, True)

    (tree := tmp_path / "tree").mkdir()
    (tree / "a file").write_bytes(data)
    laptop.run("scp", "-r", tree, "dev.cubeweb:")
    laptop.run("rsync", "-a", "dev.cubeweb:tree/", tmp_path / "back")
    assert (tmp_path / "back/a file").read_bytes() == data

    until(lambda: not cluster.call("GET", "sandboxes/dev/processes/")["results"])
    assert cluster.shell(sandbox, "ls -A /dev/shm; ss -Hltn; find /etc/ssh -name '*key*'") == ""
    assert {it["user"] for it in audited(cluster, "sandbox.ssh", sandbox)} == {"user", "root"}


def test_a_session_wakes_its_sandbox_outlasts_a_move_and_ends_with_its_token(cluster, laptop):
    sandbox = cluster.create(name="dozer", idle_after=3, on_idle="Pause", user="root")
    serve_echo(cluster, sandbox)
    cluster.reaches(sandbox, "Paused", reason="Idle")
    (port,) = free_ports(1)
    script = "nohup sleep 1000 >/dev/null 2>&1 & id -un; cat"
    with laptop.start("ssh", "-L", f"127.0.0.1:{port}:localhost:7000", "dozer.cubeweb", script) as session:
        assert session.stdout.readline() == b"root\n"
        node = cluster.get(sandbox)["node"]
        cluster.said("drain", node)
        cluster.said("uncordon", node)
        session.stdin.write(b"still here\n")
        session.stdin.flush()
        assert (session.stdout.readline(), echoed(port)) == (b"still here\n", b"helloend")
        assert cluster.get(sandbox)["node"] != node
        cluster.call("DELETE", f"tokens/{laptop.token['id']}/")
        assert session.wait() == 255
    until(lambda: not cluster.call("GET", "sandboxes/dozer/processes/")["results"])
    assert cluster.shell(sandbox, "pgrep -c sleep") == "1"


@pytest.mark.long
def test_it_says_what_is_lacking(cluster, laptop):
    sandbox = cluster.create(name="bare")
    assert "put `user@` before its name" in laptop.cubeweb("ssh", "nobody-here@bare").stderr
    cluster.shell(sandbox, "sudo rm /usr/lib/openssh/sftp-server")
    assert b"openssh-sftp-server" in laptop.start("scp", __file__, "bare.cubeweb:").communicate()[1]
    cluster.shell(sandbox, "sudo rm /usr/lib/cubeweb/sshd")
    assert "apt-get install openssh-server" in laptop.cubeweb("ssh", "bare").stderr
    assert "no sandbox 'absent'" in laptop.cubeweb("ssh", "absent").stderr


def test_a_forwarded_port_carries_tcp_and_wakes_a_sleeper(cluster):
    sandbox = cluster.create(name="echo", labels={"app": "echo"}, idle_after=3, on_idle="Pause")
    serve_echo(cluster, sandbox)
    cluster.said("create", "service", "clusterip", "echo", "--tcp=80:7000")
    direct, by_service = (
        cluster.spawn_cli("port-forward", *it) for it in (("echo", ":7000", ":7001"), ("svc/echo", ":80"))
    )
    with direct, by_service:
        try:
            own, closed, served = (
                int(re.search(rb":(\d+) ->", it.stdout.readline())[1]) for it in (direct, direct, by_service)
            )
            for port in (own, served):
                cluster.reaches(sandbox, "Paused", reason="Idle")
                assert echoed(port) == b"helloend"
            sent = [os.urandom(2 << 20) for _ in range(3)]
            with ThreadPoolExecutor() as pool:
                assert list(pool.map(echoed, (own, own, served), sent)) == [it + b"end" for it in sent]
            assert echoed(closed, b"") == b""
            assert b"Nothing listens on port 7001" in direct.stderr.readline()
            assert {"port": 7000} in audited(cluster, "sandbox.port_forward", sandbox)
            cluster.delete(sandbox)
            assert (echoed(own, b""), direct.wait()) == (b"", 1)
        finally:
            direct.kill()
            by_service.kill()
            cluster.call("DELETE", "services/echo/")
