"""The service of a node that has joined a cluster.

Its enclosure, with the worker and the VMs, outlives it. The next start gives it a new worker.
"""

import contextlib
import os
import signal
import subprocess
import threading
import time

import psutil

from cubenode import enclosure, images, layout
from cubenode.backoff import RestartBackoff
from cubenode.config import Remote
from cubespec.resources import CPU
from cubeweb.home import CONTROL_SOCKET, Home, cache_folder
from cubeweb.local import claims, services
from cubeweb.local.foreground import Foreground, StopRequested
from cubeweb.local.membership import Membership, place_of
from cubeweb.local.supervisor import POLL_SECONDS, Child

STOP_SECONDS = 120


class JoinedNode(Foreground):
    def __init__(self, home: Home, membership: Membership) -> None:
        super().__init__(home)
        self._membership = membership
        self._config_file = home.node(membership.name) / layout.CONFIG.name
        self._outer = self._find_enclosure()
        self._launched: subprocess.Popen[bytes] | None = None
        self._backoff, self._not_before = RestartBackoff(), 0.0

    def _find_enclosure(self) -> psutil.Process | None:
        """The `unshare` around it, whichever installation started that."""
        for process in psutil.process_iter(["name", "cmdline", "uids"]):
            words = process.info["cmdline"] or []
            is_ours = process.info["uids"] and process.info["uids"].effective == os.geteuid()
            if is_ours and process.info["name"] == "unshare" and words[-1:] == [str(self._config_file)]:
                return process
        return None

    @property
    def _any_address(self) -> str:
        return "::" if ":" in self._membership.own_address() else "0.0.0.0"

    def _inner(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            return next(iter(self._outer.children()), None) if self._outer else None
        return None

    def is_alive(self) -> bool:
        if self._launched:
            return self._launched.poll() is None
        with contextlib.suppress(psutil.Error):
            return bool(
                self._outer and self._outer.is_running() and self._outer.status() != psutil.STATUS_ZOMBIE
            )
        return False

    def _vm_count(self) -> int:
        count = 0
        with contextlib.suppress(psutil.Error):
            for process in self._outer.children(recursive=True) if self._outer else ():
                with contextlib.suppress(psutil.Error):
                    count += process.name().startswith("qemu-system")
        return count

    def _connect(self) -> None:
        """Hold the home, and let the worker reach the control plane and be heard."""
        home, hold = self._home, self._held.enter_context
        hold(claims.lock_home(home))
        self._sockets = hold(claims.sockets_folder(home, is_in_use=self.is_alive))
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self._sockets / "log", 0o600)
        threading.Thread(target=self._relay_log, daemon=True).start()
        host, port = place_of(self._membership.url)
        command = [*services.PYTHON, "cubenode.link", str(self._sockets / CONTROL_SOCKET), host, str(port)]
        (self._sockets / CONTROL_SOCKET).unlink(missing_ok=True)
        self._launch([Child("link", lambda: command, services.node_environment())])
        self._wait(lambda: None if (self._sockets / CONTROL_SOCKET).exists() else "Linking to the cluster")

    def _start(self) -> None:
        home, membership, options = self._home, self._membership, self._membership.options
        self._check_machine(options)
        self._connect()
        built = images.build_all(cache_folder(), self._terminal.progress)
        self._terminal.end_progress()
        millicores = options.resources(home.path)[0][CPU]
        cgroup = self._held.enter_context(
            claims.node_cgroup(home, membership.name, millicores, is_in_use=self.is_alive)
        )
        remote = Remote(
            cluster_certificate=membership.cluster_certificate,
            identity=membership.identity,
            gateway_host=membership.own_address(),
        )
        config = services.node_config(
            membership.name, membership.token, options, home, built, self._sockets, cgroup
        )
        services.write_config(config.model_copy(update={"remote": remote, "peer_host": self._any_address}))
        self._uplink = services.uplink(config, options, self._inner, place_of(membership.url)[0])
        self._launch([self._uplink])
        self._held.callback(self._leave)
        if self.is_alive() and (inner := self._inner()):
            self._terminal.log("up", f"Taking over {self._vm_count()} running VMs")
            inner.send_signal(signal.SIGHUP)
        else:
            self._enclose()
        self._terminal.log(
            "up", f"Node {membership.name} is starting. The control plane reaches it at {remote.gateway_host}"
        )

    def _enclose(self) -> None:
        """It keeps the gateway's socket, which stays in the machine's own network namespace."""
        self._backoff.started()
        # While no service reads the log, lines are dropped rather than waited on.
        log = os.open(self._sockets / "log", os.O_RDWR | os.O_NONBLOCK)
        with (
            claims.listen(self._any_address, self._membership.gateway_port, "--gateway-port") as gateway,
            open(log, "wb") as output,
        ):
            self._launched = subprocess.Popen(
                enclosure.command(self._config_file),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=services.node_environment() | {layout.GATEWAY_VARIABLE: str(gateway.fileno())},
                pass_fds=[gateway.fileno()],
                start_new_session=True,
                cwd="/",
            )
        self._outer = psutil.Process(self._launched.pid)

    def _relay_log(self) -> None:
        with open(os.open(self._sockets / "log", os.O_RDWR), errors="replace") as lines:
            for line in lines:
                self._terminal.log(self._membership.name, line.rstrip())

    def _tend(self) -> None:
        if self._outer and not self.is_alive():
            self._supervisor.stop([self._uplink])
            delay = self._backoff.after_exit()
            self._outer, self._not_before = None, time.monotonic() + delay
            self._terminal.log("up", f"The node's enclosure ended; starting it again in {delay:g} s")
        if not self._outer and time.monotonic() >= self._not_before:
            self._enclose()
        super()._tend()

    def _leave(self) -> None:
        if count := self._vm_count():
            self._terminal.log(
                "up", f"{count} VMs keep running, with no network. Start the node again within five minutes,"
            )
            self._terminal.log("up", "before they are given up, or end them with: cubeweb node stop")
        else:
            self._end_enclosure()

    def _end_enclosure(self) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        while self._outer and self.is_alive():
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > deadline:
                    self._outer.kill()
                elif inner := self._inner():
                    inner.terminate()
            self._supervisor.tend()
            time.sleep(POLL_SECONDS)


class Stopping(JoinedNode):
    """Ends what a stopped service has left running, and tells the control plane."""

    def _start(self) -> None:
        self._connect()
        self._held.enter_context(
            claims.node_cgroup(self._home, self._membership.name, 1000, is_in_use=self.is_alive)
        )
        self._end_enclosure()
        raise StopRequested
