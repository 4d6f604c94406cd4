"""Runs the cells of one context in IPython."""

import base64
import contextlib
import io
import json
import os
import random
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import pandas
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.figure import Figure
from traitlets.config import Config

from . import charts
from .bash import Bash

CHART = "application/vnd.e2b.chart+json"
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    CHART: "chart",
}
MAX_TABLE_CELLS = 100_000
# It also loads what a first picture and a first table need.
PRELUDE = """
%matplotlib inline
import matplotlib.pyplot, pandas
matplotlib.pyplot.plot([0, 1])
pandas.DataFrame({"a": [0.5]})
"""

Message = dict[str, Any]


def _result(bundle: Message, value: object = None, *, is_main: bool = False) -> Message:
    result: Message = {"type": "result", "is_main_result": is_main, "extra": {}}
    for kind, data in bundle.items():
        data = base64.b64encode(data).decode() if isinstance(data, bytes) else data
        (result if kind in FORMATS else result["extra"])[FORMATS.get(kind, kind)] = data
    if isinstance(value, str):
        result["text"] = value
    elif isinstance(value, pandas.DataFrame) and value.size <= MAX_TABLE_CELLS:
        with contextlib.suppress(ValueError, OverflowError):
            table = json.loads(value.to_json(orient="split", date_format="iso", default_handler=str))
            result["data"] = {
                str(name): [row[at] for row in table["data"]] for at, name in enumerate(table["columns"])
            }
    elif isinstance(value, dict | list):
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            result.setdefault("json", json.loads(json.dumps(value, allow_nan=False)))
    return result


def _chart_bundle(figure: Figure) -> Message:
    """A figure whose data cannot be read still has its picture."""
    with contextlib.suppress(Exception):
        if chart := charts.describe(figure):
            return {CHART: chart}
    return {}


class _Hook(DisplayHook):  # type: ignore[misc]
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, bundle: Message, _: object = None) -> None:
        self.shell.send(_result(bundle, self.exec_result.result if self.exec_result else None, is_main=True))


class _Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: Message, *_: object, **__: object) -> None:
        self.shell.send(_result(data))

    def clear_output(self, wait: bool = False) -> None:
        pass


class _Shell(InteractiveShell):  # type: ignore[misc]
    def enable_gui(self, gui: object = None) -> None:
        pass

    def _showtraceback(self, kind: type, error: BaseException, lines: list[str]) -> None:
        self.send(
            {"type": "error", "name": kind.__name__, "value": str(error), "traceback": "\n".join(lines)}
        )


class Kernel:
    def __init__(self) -> None:
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "NoColor"}})
        self._shell = _Shell.instance(config=config, displayhook_class=_Hook, display_pub_class=_Publisher)
        self._control: io.TextIOWrapper | None = None
        self._bash: Bash | None = None
        self._machine = ""
        self._sandbox_env: dict[str, str] = {}
        self._shell.send = self._send
        self._shell.display_formatter.mimebundle_formatter.for_type(Figure, _chart_bundle)
        self._shell.run_cell(PRELUDE).raise_error()
        self._shell.reset()
        sys.path[0] = ""  # As in a notebook, modules are found in the working folder.

    def _send(self, message: Message) -> None:
        if self._control:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(ValueError, OSError, AttributeError):
                    stream.flush()
            line = json.dumps(message, default=str) + "\n"
            interrupts = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})  # Or half a line might go.
            self._control.write(line)
            self._control.flush()
            signal.pthread_sigmask(signal.SIG_SETMASK, interrupts)

    def serve(self, control: int, stdout: int, stderr: int) -> None:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for descriptor, number in ((stdout, 1), (stderr, 2)):
            os.dup2(descriptor, number)
            os.close(descriptor)
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
        os.set_inheritable(control, False)
        connection, own_pid = socket.socket(fileno=control), os.getpid()
        self._control = connection.makefile("w")
        requests = map(json.loads, connection.makefile("r"))
        opening = next(requests)
        os.chdir(opening["cwd"])
        self._bash = Bash() if opening["language"] == "bash" else None
        for request in requests:
            self._send({"type": "number_of_executions", "execution_count": self._shell.execution_count})
            with self._environment(request), contextlib.suppress(KeyboardInterrupt):
                self._run(request)
            if os.getpid() != own_pid:  # The cell forked.
                return
            self._send({"type": "end_of_execution"})

    def _run(self, request: Message) -> None:
        if (
            machine := Path("/etc/machine-id").read_text()
        ) != self._machine:  # A clone must not repeat its kin.
            self._machine = machine
            random.seed()
            numpy.random.seed()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            if not self._bash:
                self._shell.run_cell(request["code"], store_history=True)
                return
            self._shell.execution_count += 1
            if status := self._bash.run(request["code"], request["env_vars"]):
                self._send({"type": "error", "name": "ExitStatus", "value": str(status), "traceback": ""})
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    @contextlib.contextmanager
    def _environment(self, request: Message) -> Iterator[None]:
        """The kernel is older than its sandbox, so that one's variables come with each cell."""
        if request["sandbox_env"] != self._sandbox_env:
            self._sandbox_env = request["sandbox_env"]
            os.environ.update(self._sandbox_env)
        passing = {} if self._bash else request["env_vars"]
        before = {name: os.environ.get(name) for name in passing}
        os.environ.update(passing)
        yield
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
