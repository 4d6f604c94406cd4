"""`cubeweb up`, step by step."""

import contextlib
import os
import resource
import shlex
import shutil
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import django

from cubenode import images
from cubespec.resources import CPU, MEMORY, format_amount
from cubeweb import env_file
from cubeweb.cli.errors import CommandError
from cubeweb.home import BROKER_SOCKET, CONTROL_SOCKET, Home, cache_folder
from cubeweb.local import checks, claims, services
from cubeweb.local.options import Options
from cubeweb.local.supervisor import POLL_SECONDS, Child, Supervisor
from cubeweb.local.terminal import Terminal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
OPEN_FILES = 65536
ANY_ADDRESS = ("0.0.0.0", "::")


class StopRequested(BaseException):
    pass


class LocalCluster:
    def __init__(self, home: Home, options: Options) -> None:
        self._home = home
        self._options = options
        self._terminal = Terminal()
        self._supervisor = Supervisor(self._terminal.log)
        self._held = contextlib.ExitStack()

    def run(self) -> None:
        """Returns after a signal to stop, once everything has stopped."""
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respects nohup.
                signal.signal(number, _request_stop)
        with contextlib.suppress(StopRequested), self._held:
            try:
                self._start()
                while True:
                    self._supervisor.tend()
                    time.sleep(POLL_SECONDS)
            finally:
                _ignore_stop_signals()
                self._terminal.end_progress()
        self._terminal.log("up", "Stopped")

    def _start(self) -> None:
        home, options, hold = self._home, self._options, self._held.enter_context
        self._check_machine()
        # Every stream and every VM takes descriptors, and the usual soft limit is 1024.
        most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        listener = hold(claims.listen(options.host, options.port))
        hold(claims.lock_home(home))
        env_file.set_aside(home)
        shutil.rmtree(home.uploads)  # What is there was never finished.
        home.create()
        built = images.build_all(cache_folder(), self._terminal.progress)
        sockets = hold(claims.sockets_folder(home))
        local_listener = hold(claims.listen_locally(sockets / CONTROL_SOCKET))
        self._launch([services.broker(sockets)])
        self._wait(lambda: None if (sockets / BROKER_SOCKET).exists() else "Starting Redis")

        self._terminal.progress("Preparing the database")
        self._set_up_django()
        from cubeweb.local import database, shutdown

        operator = database.prepare(home)
        tokens = database.enroll_nodes(options.node_names)
        self._launch([services.web(listener, local_listener)])
        millicores = options.node_resources(home.path)[0][CPU]
        groups = {name: hold(claims.node_cgroup(home, name, millicores)) for name in tokens}
        nodes = [
            services.node(name, tokens[name], options, home, built, sockets, groups[name]) for name in tokens
        ]
        self._launch([child for children in nodes for child in children])
        self._wait(lambda: database.awaited_node(options.node_names))
        # The scheduler comes last, so that paused sandboxes find their own nodes, and goes first, so that
        # they stay paused.
        self._held.callback(shutdown.pause_all, options.node_names, self._terminal, self._supervisor.tend)
        self._launch([*services.scheduler(), services.builder()])
        self._held.callback(self._terminal.log, "up", "Stopping")
        self._wait(lambda: database.awaited_snapshot(options.node_names))

        url = _url(options.host, listener.getsockname()[1])
        env_file.write(home, url, database.operator_token(home, operator))
        self._held.callback(env_file.set_aside, home)
        self._terminal.end_progress()
        for node in database.nodes(options.node_names):
            cpu, memory = (format_amount(name, node.allocatable[name]) for name in (CPU, MEMORY))
            how = "KVM" if node.accelerator == "kvm" else f"emulation (TCG), as {node.accelerator_reason}"
            self._terminal.log("up", f"{node} is ready with {cpu} CPU and {memory} of memory. It uses {how}")
            if node.cpu_enforcement.startswith("none: "):
                why = node.cpu_enforcement.removeprefix("none: ")
                self._terminal.log(
                    "up", f"{node} has no CPU weights, and limits CPU only inside guests: {why}"
                )
        self._welcome(url, operator.username)

    def _check_machine(self) -> None:
        findings = [finding for finding in checks.examine(self._home) if finding.fault]
        if fatal := [f"{it.fault} To mend it: {it.remedy}" for it in findings if it.fatal]:
            raise CommandError("\n".join(fatal))
        for finding in findings:
            self._terminal.log("up", finding.fault)

    def _set_up_django(self) -> None:
        """The children inherit this environment."""
        host = self._options.host
        names = [
            os.environ.get("CUBEWEB_ALLOWED_HOSTS", ""),
            socket.gethostname() if host in ANY_ADDRESS else host,
        ]
        os.environ["CUBEWEB_ALLOWED_HOSTS"] = ",".join(names)
        os.environ["CUBEWEB_HOME"] = str(self._home.path)
        os.environ["DJANGO_SETTINGS_MODULE"] = "cubeweb.settings"
        django.setup()

    def _launch(self, children: list[Child]) -> None:
        """What is launched later is stopped earlier."""
        self._supervisor.add(*children)
        self._held.callback(self._supervisor.retire, children)

    def _wait(self, awaited: Callable[[], str | None]) -> None:
        while True:
            if dead := self._supervisor.tend():
                raise CommandError(
                    f"{dead[0]} ended while the cluster was starting. Its last lines are above."
                )
            if (step := awaited()) is None:
                return
            self._terminal.progress(step)
            time.sleep(POLL_SECONDS)

    def _welcome(self, url: str, username: str) -> None:
        password = self._home.admin_password
        how = f"with the password in {_quoted(password)}" if password.exists() else "with its password"
        self._terminal.say(
            f"\nCubeWeb is ready. Ctrl-C stops it.\n\n"
            f"  Console   {url}/\n"
            f"  Log in    as {username}, {how}\n\n"
            f"In another terminal:\n\n"
            f"  . {_quoted(self._home.env)}\n"
            f"  cubeweb run base -- uname -r\n"
        )


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))


def _url(host: str, port: int) -> str:
    host = "127.0.0.1" if host in ANY_ADDRESS else host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _request_stop(*_: object) -> NoReturn:
    _ignore_stop_signals()
    raise StopRequested
