"""A control plane on PostgreSQL and a Redis of its own, and joined nodes, each on a host of its own."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil

from cubenode.host import programs
from cubespec.tls import Identity
from tests.support.cluster import CUBEWEB, FIRST_START_SECONDS, Cluster, clean_environment
from tests.support.hosts import Host
from tests.support.postgres import Postgres
from tests.support.qemus import sandbox_of
from tests.support.waiting import until

CONTROL = "203.0.113.1"  # As if it were public.
NODE_PORT = 8443
GRACE_SECONDS = 15
REDIS_PASSWORD = "the-brokers-password"
CUT_OFF = """table inet cut {
    chain in { type filter hook input priority -10; iifname "wire" drop; }
    chain out { type filter hook output priority -10; oifname "wire" drop; }
}"""


class Redis:
    """With TLS and a password, on the control plane's loopback."""

    def __init__(self, host, folder):
        self._host, self._config, identity = host, folder / "redis.conf", Identity.generate("localhost")
        self._socket, certificate = f"/tmp/cubeweb-test-redis-{os.getpid()}", folder / "redis.pem"
        certificate.write_text(identity.certificate + identity.key)
        settings = {
            "port": 0,
            "tls-port": 6380,
            "bind": "127.0.0.1",
            "unixsocket": self._socket,
            "save": '""',
        }
        settings |= {"tls-auth-clients": "no", "tls-cert-file": certificate, "tls-key-file": certificate}
        settings["requirepass"] = REDIS_PASSWORD
        self._config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        self.url = f"rediss://:{REDIS_PASSWORD}@localhost:6380/0?ssl_ca_certs={certificate}"

    def start(self):
        self._process = subprocess.Popen(
            [*self._host.as_user, "redis-server", self._config], stdout=subprocess.DEVNULL
        )
        until(lambda: self._send("PING"))

    def stop(self):
        self._process.kill()
        self._process.wait()
        Path(self._socket).unlink(missing_ok=True)

    def empty(self):
        assert self._send("FLUSHALL")

    def _send(self, command):
        with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError):
            connection.connect(self._socket)
            connection.sendall(f"AUTH {REDIS_PASSWORD}\r\n{command}\r\nQUIT\r\n".encode())
            return connection.makefile().read().count("+") == 3
        return False


class Clock:
    """The control plane's wall clock, which can be stepped away from the nodes'."""

    def __init__(self, folder):
        self._file, library = folder / "skew", folder / "skewed_clock.so"
        self._file.write_bytes(bytes(8))
        source = Path(__file__).with_name("skewed_clock.c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
        self.variables = {"LD_PRELOAD": library, "CLOCK_SKEW_FILE": self._file}

    def set_skew(self, seconds):
        with self._file.open("r+b") as file:
            file.write(seconds.to_bytes(8, "little", signed=True))


class Machine:
    """A node's, with a small disk of its own."""

    def __init__(self, name, host, address, folder, program=CUBEWEB):
        self._program = program
        self.name, self.host, self.address, self.service = name, host, address, None
        self._log, self._disk = folder / f"{name}.log", folder / name
        self._disk.mkdir()
        host.run("mount", "-t", "tmpfs", "-o", "size=2560m", "disk", self._disk)
        self._env = clean_environment(CUBEWEB_HOME=self._disk / "home", CUBEWEB_LOG_FORMAT="json")
        self.home = Path(f"/proc/{host.pid}/root{self._disk}/home")
        self.state = self.home / "nodes" / name

    @property
    def log(self):
        return self._log.read_text()

    def cubeweb(self, *arguments):
        return subprocess.run(
            [*self.host.as_user, *self._program, *arguments], env=self._env, capture_output=True, text=True
        )

    def start(self, *arguments):
        with self._log.open("a") as log:
            command = [*self.host.as_user, *self._program, *(arguments or ("node", "run"))]
            self.service = subprocess.Popen(
                command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self, with_signal=signal.SIGTERM):
        self.service.send_signal(with_signal)
        return self.service.wait(180)

    def shut_down(self):
        if self.service:
            self.stop()
            self.cubeweb("node", "stop")

    def destroy(self):
        """Its VMs and all that it has stored are gone at once."""
        self.stop(signal.SIGKILL)
        for process in self.processes("cubenode.enclosure"):
            process.kill()
        until(lambda: not self.processes())
        self.host.run("rm", "-rf", self._disk / "home")

    def join(self, cluster):
        size = ("--node-cpu=1", "--node-memory=4Gi", "--node-disk=100Gi", "--accelerator=tcg")
        invitation = until(lambda: cluster.cli("node", "token", f"--name={self.name}").stdout.decode())
        self.start(*shlex.split(invitation)[1:], *size)

    def processes(self, *words):
        """Those in its enclosure whose command line holds all of these words."""
        config, found = str(self._disk / "home/nodes" / self.name / "config.json"), []
        for outer in psutil.process_iter(["name", "cmdline"]):
            if outer.info["name"] == "unshare" and config in (outer.info["cmdline"] or []):
                with contextlib.suppress(psutil.Error):
                    found += [it for it in outer.children(recursive=True) if _holds(it, words)]
        return found

    def running_vms(self):
        """The ids of the sandboxes whose domains libvirt has not suspended."""
        ids = []
        for qemu in self.processes("qemu-system"):
            with contextlib.suppress(psutil.Error, OSError, StopIteration):
                name = (
                    next(it for it in qemu.cmdline() if it.startswith("guest="))
                    .removeprefix("guest=")
                    .split(",")[0]
                )
                status = Path(f"/proc/{qemu.pid}/root/run/cubeweb/libvirt/run/qemu/{name}.xml").read_text()
                ids += [sandbox_of(qemu)] if "<domstatus state='running'" in status else []
        return list(filter(None, ids))

    def leftovers(self):
        """What a node that holds no sandbox should not have."""
        (inside,) = self.processes("cubenode.enclosure")
        root = Path(f"/proc/{inside.pid}/root/run/cubeweb")
        places = (
            "state/sandboxes/*",
            "state/scratch/*",
            "state/held/*",
            "state/spares/*",
            "state/snapshots/own-*",
            "cgroup/*/",
            "libvirt/run/qemu/*.*",
        )
        found = [
            str(path.relative_to(root))
            for pattern in places
            for path in root.glob(pattern)
            if path.name != "driver.pid"
        ]
        taps = [
            it.split()[0] for it in Path(f"/proc/{inside.pid}/net/dev").read_text().splitlines() if "cw" in it
        ]
        return found + taps + self.processes("qemu-system")

    @contextlib.contextmanager
    def cut_off(self):
        self.host.run(programs.find("nft"), "-f", "-", stdin=CUT_OFF)
        try:
            yield
        finally:
            self.host.run(programs.find("nft"), "delete table inet cut")

    @contextlib.contextmanager
    def disk_full(self):
        with (filler := self.home.parent / "filler").open("wb") as file:
            for share in (1, 2, 4, 8, 16):  # Others write meanwhile.
                with contextlib.suppress(OSError):
                    os.posix_fallocate(
                        file.fileno(), filler.stat().st_size, shutil.disk_usage(filler).free // share or 1
                    )
        try:
            yield
        finally:
            filler.unlink()


def _holds(process, words):
    with contextlib.suppress(psutil.Error):
        return bool(line := " ".join(process.cmdline())) and all(word in line for word in words)
    return False


@contextlib.contextmanager
def store_down(cluster):
    """As when its file system is not mounted: every path in it gives an error."""

    def point_at(name):
        (link := control / "next-states").symlink_to(name)
        link.replace(control / "states")

    control = cluster.home / "control"
    point_at("states")
    try:
        yield
    finally:
        point_at("stored")


@contextlib.contextmanager
def fleet(folder, names=("a", "b", "c"), program=CUBEWEB):
    """A cluster, with `machines`, `postgres`, `redis`, `clock` and its own `host`."""
    with contextlib.ExitStack() as held:
        host = held.enter_context(Host.new())
        host.ip("link add switch type bridge", f"address add {CONTROL}/24 dev switch", "link set switch up")
        postgres, redis = held.enter_context(Postgres(durable=True)), Redis(host, folder)
        redis.start()
        held.callback(redis.stop)
        variables = {
            "CUBEWEB_DATABASE_URL": postgres.url(),
            "CUBEWEB_REDIS_URL": redis.url,
            "CUBEWEB_HEARTBEAT_SECONDS": 1,
            "CUBEWEB_NODE_GRACE_SECONDS": GRACE_SECONDS,
            "CUBEWEB_PRESSURE_SECONDS": 2,
            "CUBEWEB_LOG_FORMAT": "json",
            "CUBEWEB_WEBHOOK_RANGES": "127.0.0.1",
            **(clock := Clock(folder)).variables,
        }
        flags = (
            "--nodes=0",
            "--webs=2",
            "--schedulers=2",
            f"--node-host={CONTROL}",
            f"--node-port={NODE_PORT}",
        )
        cluster = held.enter_context(
            Cluster(folder / "home", *flags, inside=host.as_user, program=program, **variables)
        )
        cluster.host, cluster.postgres, cluster.redis, cluster.machines = host, postgres, redis, {}
        cluster.clock = clock
        (states := cluster.home / "control/states").mkdir(exist_ok=True)
        states.symlink_to(states.rename(states.with_name("stored")))  # For `store_down`.
        cluster.set_pool(0, 0)
        for number, name in enumerate(names, 2):
            own, address = held.enter_context(Host.new(beside=host)), f"203.0.113.{number}"
            host.ip(
                f"link add {name}0 type veth peer name wire netns {own.pid}",
                f"link set {name}0 master switch up",
            )
            own.ip(f"address add {address}/24 dev wire", "link set wire up")
            machine = cluster.machines[name] = Machine(name, own, address, folder, program)
            held.callback(machine.shut_down)
            machine.join(cluster)

        def have_their_snapshots():
            for it in cluster.machines.values():
                assert it.service.poll() is None, it.log
            nodes = cluster.call("GET", "nodes/")["results"]
            return sum(any(it["state"] == "Ready" for it in node["templates"]) for node in nodes) == len(
                names
            )

        until(have_their_snapshots, FIRST_START_SECONDS, 0.5)
        yield cluster
