"""A real cluster, started as a user starts one. The benchmarks use it too."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from cubeweb import env_file
from cubeweb.home import CONTROL_SOCKET, Home, cache_folder
from tests.support import seeds
from tests.support.qemus import sandbox_of
from tests.support.waiting import until

CHECKOUT = Path(__file__).parents[2]
CUBEWEB = [sys.executable, "-m", "cubeweb"]
FIRST_START_SECONDS = 1200  # The images may have to be built.
SMALL_POOL = (1, 1)  # A pool that follows demand would make many spares that no test uses.
NO_REGISTRY = "127.0.0.1:9"  # So that a misspelt image is never looked for outside.


def clean_environment(**variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("DJANGO_SETTINGS_MODULE", "CUBEWEB_DATABASE_URL")
    }
    return inherited | {name: str(value) for name, value in variables.items()}


@functools.cache
def build_images(python):
    """For a cluster in a network namespace, which reaches no mirror. Each version has images of its own."""
    script = "import pathlib, sys, cubenode.images as it; it.build_all(pathlib.Path(sys.argv[1]), print)"
    subprocess.run([python, "-P", "-c", script, cache_folder()], check=True)


class Cluster:
    def __init__(self, home, *arguments, prefix=(), inside=(), program=CUBEWEB, cwd="/", **variables):
        """`prefix` comes before `up`, and `inside`, which enters a network namespace, before clients too."""
        self.home = Path(home)
        self.env = clean_environment(
            CUBEWEB_HOME=home, **{"CUBEWEB_DEFAULT_REGISTRY": NO_REGISTRY} | variables
        )
        self._inside, self._program, self._cwd = inside, program, cwd
        self._command = [*inside, *prefix, *program, "up", "--port=0", *arguments]
        self._log = self.home.parent / "up.log"
        count = next((int(it.removeprefix("--nodes=")) for it in arguments if it.startswith("--nodes=")), 1)
        is_usual = not prefix and program is CUBEWEB
        self._seeded_nodes = [f"node-{it + 1}" for it in range(count)] if is_usual else []
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        if self._inside:
            build_images(self._program[0])
            build_images(sys.executable)  # A release may be upgraded later.
        self.home.parent.mkdir(parents=True, exist_ok=True)
        new_nodes = [] if self.home.exists() else self._seeded_nodes
        for node in new_nodes:
            seeds.plant(self.home, node)
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self._command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._cwd
            )
        try:
            until(
                lambda: "CubeWeb is ready" in self.log or self.process.poll() is not None, FIRST_START_SECONDS
            )
            assert self.process.poll() is None, self.log
            for node in new_nodes:
                seeds.keep(self.home, node)
        except BaseException:
            self.stop()
            raise
        exported = env_file.read(Home(self.home))
        self.url, self.token = exported["CUBEWEB_URL"], exported["CUBEWEB_TOKEN"]
        self.sockets = (self.home / "run").readlink()
        self.headers = {"Authorization": f"Bearer {self.token}"}
        # In another network namespace it is reached by its socket.
        transport = httpx.HTTPTransport(uds=str(self.sockets / CONTROL_SOCKET)) if self._inside else None
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers=self.headers,
            timeout=180,
            trust_env=False,
            transport=transport,
        )
        if new_nodes:
            self.set_pool(*SMALL_POOL)

    def stop(self, with_signal=signal.SIGTERM):
        self.process.send_signal(with_signal)
        return self.process.wait(120)

    def call(self, method, path, body=None, **query):
        response = self.api.request(method, path, json=body, params=query)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def submit(self, **fields):
        return self.call("POST", "sandboxes/", fields)

    def create(self, **fields):
        sandbox = self.call("POST", "sandboxes/", fields, wait=True, timeout=150)
        assert sandbox["state"] == "Running", sandbox
        return sandbox

    def get(self, sandbox):
        return self.call("GET", f"sandboxes/{sandbox['id']}/")

    def reaches(self, sandbox, state, **fields):
        wanted, seen = {"state": state, **fields}.items(), {}

        def after_its_next_change():
            now = self.call("GET", f"sandboxes/{sandbox['id']}/", **seen)
            seen.update(after_version=now["version"], timeout=5)
            return now.items() >= wanted and now

        return until(after_its_next_change, 150, 0.01)

    def delete(self, sandbox):
        assert self.call("DELETE", f"sandboxes/{sandbox['id']}/", wait=True) is None

    def delete_all(self):
        has_jobs = self.api.get("jobs/").status_code != 404  # The last release has none.
        for kind in ("deployments", "jobs") if has_jobs else ("deployments",):
            for owner in self.call("GET", f"{kind}/")["results"]:
                self.call("DELETE", f"{kind}/{owner['name']}/")
        for wait in (False, True):
            for sandbox in self.call("GET", "sandboxes/", limit=1000)["results"]:
                assert self.api.delete(f"sandboxes/{sandbox['id']}/", params={"wait": wait}).status_code < 500

    def visit(self, target, port, path="/", method="GET", **options):
        """A request through the proxy. Its host name need not resolve."""
        opening = self.call("GET", f"{target}/ports/{port}/")
        headers = {"Host": httpx.URL(opening["url"]).netloc.decode(), "CubeWeb-Token": opening["token"]}
        return httpx.request(
            method, self.url + path, headers=headers, timeout=180, trust_env=False, **options
        )

    def events(self, sandbox):
        return self.call("GET", f"sandboxes/{sandbox['id']}/events/")["results"]

    def execute(self, sandbox, *command, **options):
        return self.call("POST", f"sandboxes/{sandbox['id']}/exec/", {"command": command, **options})

    def shell(self, sandbox, script, **options):
        result = self.execute(sandbox, "bash", "-c", script, **options)
        assert result["exit_code"] == 0, result
        return result["stdout"].strip()

    def cli(self, *arguments, stdin=b"", timeout=180, **options):
        return subprocess.run(
            [*self._inside, *self._program, *map(str, arguments)],
            env=self.env,
            input=stdin,
            capture_output=True,
            timeout=timeout,
            **options,
        )

    def said(self, *arguments, **options):
        """What a command that must succeed printed."""
        result = self.cli(*arguments, **options)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    def spawn_cli(self, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*self._inside, *self._program, *map(str, arguments)], env=self.env, **pipes)

    def manage(self, code):
        command = [sys.executable, CHECKOUT / "manage.py", "shell", "--no-imports", "-c", code]
        return subprocess.check_output(command, env=self.env, text=True)

    def processes(self, *words, under=None):
        """The cluster's own living processes whose command line holds all of these words."""
        found = []
        for process in (under or psutil.Process(self.process.pid)).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                line = " ".join(process.cmdline())
                if line and all(word in line for word in words):
                    found.append(process)
        return found

    def enclosure(self, node):
        (process,) = [
            it for it in self.processes("cubenode.enclosure", f"/{node}/") if it.name() != "unshare"
        ]
        return process

    def worker(self, node):
        return min(
            self.processes("cubenode.worker", under=self.enclosure(node)), key=psutil.Process.create_time
        )

    def qemus(self, sandbox):
        return [it for it in self.processes("qemu-system") if sandbox_of(it) == sandbox["id"]]

    def qemu(self, sandbox):
        (process,) = self.qemus(sandbox)
        return process

    def set_pool(self, least, most, template="base"):
        self.call("PUT", f"templates/{template}/pool/", {"min": least, "max": most})

    def spares(self, template="base"):
        return sum(it["spares"] for it in self.call("GET", f"templates/{template}/")["snapshots"])

    def end_pool(self):
        self.set_pool(0, 0)
        until(lambda: not self.spares() and all(it.is_symlink() for it in self.home.glob("nodes/*/spares/*")))

    def network_table(self, node, name):
        return Path(f"/proc/{self.enclosure(node).pid}/net/{name}").read_text()

    def is_tidy(self):
        """Whether the nodes have removed what they keep for a moment after a VM has gone."""
        roots = [
            Path(f"/proc/{self.enclosure(it.name).pid}/root/run/cubeweb") for it in self.home.glob("nodes/*")
        ]
        passing = ("libvirt/log/qemu/*.log", "state/held/*", "state/sandboxes/*")
        return not any(path for root in roots for pattern in passing for path in root.glob(pattern))

    def footprint(self):
        """The processes, files and network devices of the nodes, to compare before and after."""
        nodes = sorted(folder.name for folder in (self.home / "nodes").iterdir())
        files = set()
        for root in [
            self.home / "nodes",
            *(f"/proc/{self.enclosure(it).pid}/root/run/cubeweb/libvirt" for it in nodes),
        ]:
            files |= {
                os.path.join(at, name)
                for at, folders, names in os.walk(root)
                for name in folders + names
                if not at.endswith("/parts")  # That cache follows the store, in its own time.
            }
        devices = {
            (it, row.split()[0]) for it in nodes for row in self.network_table(it, "dev").splitlines()[2:]
        }
        return {
            "processes": {process.pid for process in self.processes()},
            "files": files,
            "devices": devices,
        }
