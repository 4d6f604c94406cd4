"""What `up` and a joined node's service have in common: children that run until a signal says to stop."""

import contextlib
import resource
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NoReturn

from cubeweb.cli.errors import CommandError
from cubeweb.home import Home
from cubeweb.local import checks
from cubeweb.local.options import NodeOptions
from cubeweb.local.supervisor import POLL_SECONDS, Child, Supervisor
from cubeweb.local.terminal import Terminal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
OPEN_FILES = 65536


class StopRequested(BaseException):
    pass


class Foreground(ABC):
    def __init__(self, home: Home) -> None:
        self._home = home
        self._terminal = Terminal()
        self._supervisor = Supervisor(self._terminal.log)
        self._held = contextlib.ExitStack()

    def run(self) -> None:
        """Returns after a signal to stop, once everything has stopped."""
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respects nohup.
                signal.signal(number, _request_stop)
        allow_open_files()
        with contextlib.suppress(StopRequested), self._held:
            try:
                self._start()
                while True:
                    self._tend()
                    time.sleep(POLL_SECONDS)
            finally:
                _ignore_stop_signals()
                self._terminal.end_progress()
        self._terminal.log("up", "Stopped")

    @abstractmethod
    def _start(self) -> None: ...

    def _tend(self) -> None:
        self._supervisor.tend()

    def _check_machine(self, options: NodeOptions) -> None:
        for warning in checks.require(self._home, needs_kvm=options.accelerator == "kvm"):
            self._terminal.log("up", warning)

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


def allow_open_files() -> None:
    """Every stream and every VM takes descriptors, and the usual soft limit is 1024."""
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _request_stop(*_: object) -> NoReturn:
    _ignore_stop_signals()
    raise StopRequested
