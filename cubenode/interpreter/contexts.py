"""A context: a kernel, and all that it says while a cell runs."""

import codecs
import contextlib
import functools
import json
import os
import queue
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from .forkserver import ForkServer

Message = dict[str, Any]

WAITING_MESSAGES = 16
INTERRUPT_SECONDS = 10  # For a cell whose caller has left, before its kernel is killed.
END = "end_of_execution"
DIED = {
    "type": "error",
    "name": "KernelDied",
    "value": "The kernel ended: it exited, was restarted, or ran out of memory. Its variables are gone.",
    "traceback": "",
}


class Kernel:
    def __init__(self, forkserver: ForkServer, language: str, cwd: str) -> None:
        self._control, theirs = socket.socketpair()
        pipes = {name: os.pipe2(os.O_NONBLOCK) for name in ("stdout", "stderr")}
        for _, end in pipes.values():
            os.set_blocking(end, True)
        self._pid = forkserver.fork(theirs.fileno(), *(end for _, end in pipes.values()))
        theirs.close()
        for _, end in pipes.values():
            os.close(end)
        self._outputs = {
            end: (name, codecs.getincrementaldecoder("utf-8")("replace")) for name, (end, _) in pipes.items()
        }
        self.messages: queue.Queue[Message] = queue.Queue(WAITING_MESSAGES)
        self.is_alive, self.is_heard = True, False
        self.send({"language": language, "cwd": cwd})
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # Its death is heard of in turn.
            self._control.sendall(json.dumps(message).encode() + b"\n")

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.is_alive:
                os.kill(self._pid, number)
            if self.is_alive and number == signal.SIGKILL:  # What it started goes with it.
                os.killpg(self._pid, number)

    def _say(self, message: Message) -> None:
        if self.is_heard:
            self.messages.put(message)

    def _drain_outputs(self) -> None:
        for descriptor, (name, decoder) in list(self._outputs.items()):
            with contextlib.suppress(BlockingIOError):
                if not (data := os.read(descriptor, 1 << 16)):  # A pipe holds no more than this.
                    del self._outputs[descriptor]
                    os.close(descriptor)
                elif text := decoder.decode(data):
                    self._say({"type": name, "text": text, "timestamp": time.time_ns()})

    def _listen(self) -> None:
        unfinished = bytearray()
        with contextlib.suppress(OSError, ValueError), self._control:
            while True:
                ready = select.select([self._control.fileno(), *self._outputs], [], [])[0]
                data = self._control.recv(1 << 20) if self._control.fileno() in ready else None
                self._drain_outputs()  # What was printed before a message comes before it.
                if data == b"":
                    break
                unfinished += data or b""
                if data and b"\n" in data:
                    *lines, unfinished = unfinished.split(b"\n")
                    for line in lines:
                        self._say(json.loads(line))
        self.signal(signal.SIGKILL)
        self.is_alive = False
        for descriptor in self._outputs:
            os.close(descriptor)
        self.messages.put(DIED)
        self.messages.put({"type": END})


class Context:
    def __init__(self, forkserver: ForkServer, key: str, language: str, cwd: str) -> None:
        self.description = {"id": key, "language": language, "cwd": cwd}
        self._new_kernel = functools.partial(Kernel, forkserver, language, cwd)
        self._kernel = self._new_kernel()
        self._turn = threading.Lock()

    def close(self) -> None:
        self._kernel.signal(signal.SIGKILL)

    def restart(self) -> None:
        old, self._kernel = self._kernel, self._new_kernel()
        old.signal(signal.SIGKILL)

    def run(self, request: Message, caller_left: Callable[[], bool]) -> Iterator[Message]:
        """Read it to its end. A cell whose caller has left is interrupted."""
        with self._turn:
            if caller_left():
                return
            if not self._kernel.is_alive:
                self.restart()
            kernel, interrupted_at = self._kernel, 0.0
            kernel.is_heard = True
            kernel.send(request)
            while True:
                with contextlib.suppress(queue.Empty):
                    if (message := kernel.messages.get(timeout=0.5))["type"] == END:
                        break
                    yield message
                if not interrupted_at and caller_left():
                    interrupted_at = time.monotonic()
                    kernel.signal(signal.SIGINT)
                elif interrupted_at and time.monotonic() > interrupted_at + INTERRUPT_SECONDS:
                    kernel.signal(signal.SIGKILL)
            kernel.is_heard = False
