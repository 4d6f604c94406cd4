"""Runs child processes: prefixes their output, restarts those that die, and stops them in order."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

import psutil

from cubenode.backoff import RestartBackoff
from cubenode.host import programs

POLL_SECONDS = 0.1

Log = Callable[[str, str], None]


@dataclass(eq=False)
class Child:
    name: str
    # None while it cannot start yet.
    command: Callable[[], Sequence[str] | None]
    env: Mapping[str, str] | None = None
    pass_fds: Sequence[int] = ()
    # It is restarted whenever this one ends.
    attached_to: "Child | None" = None
    # Its own first child takes the signal to stop, as `unshare` passes none on.
    is_wrapper: bool = False
    stop_seconds: float = 10
    # Matches the lines that it prints on every start and stop.
    routine: str = ""

    process: "subprocess.Popen[str] | None" = None
    not_before: float = 0
    backoff: RestartBackoff = field(default_factory=RestartBackoff)
    reader: threading.Thread | None = None

    def wrapped(self) -> psutil.Process | None:
        if self.process and self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                return next(iter(psutil.Process(self.process.pid).children()), None)
        return None


class Supervisor:
    """Use it from the main thread only: the kernel kills a child when the thread that started it ends."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._children: list[Child] = []

    def add(self, *children: Child) -> None:
        self._children += children

    def tend(self) -> list[str]:
        """Start what is due. Returns the names of the children that were found dead."""
        dead = []
        for child in self._children:
            if child.process and (status := child.process.poll()) is not None:
                self._collect(child)
                self.stop(other for other in self._children if other.attached_to is child)
                delay = child.backoff.after_exit()
                child.not_before = time.monotonic() + delay
                self._log("up", f"{child.name} ended with status {status}; restarting it in {delay:g} s")
                dead.append(child.name)
            elif not child.process and time.monotonic() >= child.not_before and (command := child.command()):
                self._start(child, command)
        return dead

    def _start(self, child: Child, command: Sequence[str]) -> None:
        child.backoff.started()
        child.process = subprocess.Popen(
            [programs.find("setpriv"), "--pdeathsig=KILL", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**(os.environ if child.env is None else child.env), "PYTHONUNBUFFERED": "1"},
            pass_fds=child.pass_fds,
            start_new_session=True,  # Ctrl-C reaches only the supervisor, which knows the order.
            text=True,
            errors="replace",
        )
        child.reader = threading.Thread(target=self._relay, args=(child, child.process.stdout), daemon=True)
        child.reader.start()

    def _relay(self, child: Child, output: IO[str]) -> None:
        with output:
            for line in output:
                if line.strip() and not (child.routine and re.search(child.routine, line)):
                    self._log(child.name, line.rstrip())

    def _collect(self, child: Child) -> None:
        if child.reader:
            child.reader.join(1)
        child.process = child.reader = None

    def retire(self, children: Sequence[Child]) -> None:
        """Stop these for good."""
        self._children = [child for child in self._children if child not in children]
        self.stop(children)

    def stop(self, children: Iterable[Child]) -> None:
        """Stop these together, killing any that takes too long."""
        began = time.monotonic()
        running = {child.name: (child, child.process) for child in children if child.process}
        for child, process in running.values():
            if not child.is_wrapper:
                process.terminate()
        while running:
            for child, process in list(running.values()):
                if process.poll() is not None:
                    self._collect(child)
                    del running[child.name]
                elif time.monotonic() - began > child.stop_seconds:
                    self._log("up", f"{child.name} did not stop in {child.stop_seconds:g} s; killing it")
                    process.kill()
                    process.wait()
                elif child.is_wrapper and (inner := child.wrapped()):
                    # Repeated, because process 1 of a namespace drops signals until it is ready for them.
                    with contextlib.suppress(psutil.Error):
                        inner.send_signal(signal.SIGTERM)
            time.sleep(POLL_SECONDS / 2)
