"""Runs a command in a sandbox with this process's own input, output, terminal and signals."""

import argparse
import asyncio
import contextlib
import json
import os
import select
import shutil
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from cubespec.signals import cause_of_death
from cubespec.streams import CHUNK
from cubeweb.cli.arguments import assignments
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.sockets import opened

TIMED_OUT = 124
CTRL_D = b"\x04"
SHELL_STATUS = {"command_not_found": 127, "cannot_execute": 126}
# Input that the command has not taken yet is kept small, so that signals never queue behind it.
UNTAKEN_CHUNKS = 16


def attach(client: Client, sandbox: Object, args: argparse.Namespace) -> int:
    request = {
        "command": args.trailing,
        "env": assignments("--env", args.env, commas=False),
        "user": args.user,
        "workdir": args.workdir,
        "timeout": args.timeout,
        "stdin": args.stdin,
        "acknowledge_input": True,
        "tty": _terminal_size() if args.tty else None,
    }

    async def session() -> Object:
        async with opened(client, path_of("sandboxes", sandbox["id"], "exec"), request) as socket:
            return await _Session(socket, stdin=args.stdin, terminal=args.tty).run()

    with _raw_terminal(args.tty and args.stdin):
        ending = asyncio.run(session())
    if ending["event"] == "error":
        raise CommandError(ending["message"], status=SHELL_STATUS.get(ending["code"], 1))
    if ending["timed_out"]:
        raise CommandError(f"The command was killed after {args.timeout:g} s.", status=TIMED_OUT)
    # A shell too keeps quiet about an interrupt and a closed pipe.
    number = None if ending.get("signal") in (signal.SIGINT, signal.SIGPIPE) else ending.get("signal")
    if cause := cause_of_death(number, out_of_memory=ending.get("out_of_memory", False)):
        raise CommandError(f"The command was ended by a signal: {cause}.", status=ending["exit_code"])
    return int(ending["exit_code"])


def _terminal_size() -> dict[str, int]:
    size = shutil.get_terminal_size()
    return {"rows": size.lines, "columns": size.columns}


@contextlib.contextmanager
def _raw_terminal(wanted: bool) -> Iterator[None]:
    if not wanted or not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


class _Session:
    def __init__(self, socket: ClientConnection, *, stdin: bool, terminal: bool) -> None:
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._window = threading.Semaphore(UNTAKEN_CHUNKS)
        self._interrupted = False
        self._loop.add_signal_handler(signal.SIGINT, self._interrupt)
        if terminal:
            self._loop.add_signal_handler(signal.SIGWINCH, lambda: self._tell("resize", **_terminal_size()))
        if stdin:
            threading.Thread(target=self._pass_input, args=[terminal], daemon=True).start()

    def _post(self, message: str | bytes) -> None:
        async def send() -> None:
            with contextlib.suppress(ConnectionClosed):
                await self._socket.send(message)

        with contextlib.suppress(RuntimeError):  # The command has ended, and the loop with it.
            self._loop.call_soon_threadsafe(lambda: self._loop.create_task(send()))

    def _tell(self, event: str, **fields: int) -> None:
        self._post(json.dumps({"event": event, **fields}))

    def _interrupt(self) -> None:
        """The first Ctrl-C is the command's to handle. The second kills it."""
        self._tell("signal", signal=signal.SIGKILL if self._interrupted else signal.SIGINT)
        if self._interrupted:
            self._loop.remove_signal_handler(signal.SIGINT)
        self._interrupted = True

    def _pass_input(self, terminal: bool) -> None:
        with contextlib.suppress(OSError):
            while self._window.acquire() and select.select([0], [], [])[0] and (data := os.read(0, CHUNK)):
                self._post(data)
        if not terminal:
            self._tell("end_input")
            return
        # A terminal's input has no end but Ctrl-D, and a shell that is still starting loses that.
        while self._window.acquire():
            self._post(CTRL_D)
            time.sleep(1)

    async def run(self) -> Object:
        """Returns the exit, or the error."""
        while True:
            message = await self._socket.recv()
            if isinstance(message, bytes):
                output = sys.stdout.buffer if message[0] == 1 else sys.stderr.buffer
                output.write(message[1:])
                output.flush()
            elif (event := json.loads(message))["event"] == "input_taken":
                self._window.release()
            elif event["event"] in ("exit", "error"):
                return dict(event)
