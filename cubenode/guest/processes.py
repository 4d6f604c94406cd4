"""Starting, signalling and reaping the workload's processes."""

import asyncio
import contextlib
import errno
import fcntl
import os
import signal
import struct
import subprocess
import termios
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from cubenode.guest import logins, pipelines
from cubenode.guest.cgroups import Workload
from cubenode.guest.journal import Journal
from cubenode.guest.users import User, find_user
from cubespec.streams import CHUNK, Event, Kind, StreamError

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
JOURNALLED_COMMAND = 1000  # In characters.
PIPE_CAPACITY = 1 << 20
HELPER_OUTPUT = 256 << 20  # The most that is passed on after a command has exited.
HELPER_SECONDS = 120  # The longest that helpers are waited for, however much they write.
HELPER_POLL_SECONDS = 0.05
END_OF_TRANSMISSION = b"\x04"

Send = Callable[[Kind, bytes], Awaitable[None]]


@dataclass
class Defaults:
    """What a command or a file operation gets unless it says otherwise."""

    user: str = "root"
    workdir: str = ""
    env: dict[str, str] = field(default_factory=dict)
    supplied: frozenset[str] = frozenset()  # Those of `env` that nobody stated.
    added: dict[str, str] = field(default_factory=dict)  # From secrets and the like. They win over `env`.

    def account(self, request: Event) -> User:
        return find_user(request.get("user") or self.user)

    def resolve(self, path: str, user: User) -> str:
        if path == "~" or path.startswith("~/"):
            return user.home + path[1:]
        # Accounts such as `nobody` have a home that does not exist.
        return os.path.join(self.workdir or (user.home if os.path.isdir(user.home) else "/"), path)


class CannotStart(StreamError):
    def __init__(self, program: str, error: OSError) -> None:
        missing = error.errno == errno.ENOENT
        super().__init__(
            "command_not_found" if missing else "cannot_execute",
            f"{program}: {'command not found' if missing else error.strerror}",
        )


async def _until_ready(descriptor: int, *, writing: bool, unless: "list[asyncio.Future[Any]]") -> None:
    loop = asyncio.get_running_loop()
    add, remove = (loop.add_writer, loop.remove_writer) if writing else (loop.add_reader, loop.remove_reader)
    ready = asyncio.Event()

    def wake(_: object = None) -> None:
        ready.set()

    add(descriptor, wake)
    for future in unless:
        future.add_done_callback(wake)
    try:
        await ready.wait()
    finally:
        remove(descriptor)
        for future in unless:
            future.remove_done_callback(wake)


def _read(descriptor: int) -> bytes | None:
    """Some output, b"" at its end, or None when there is none yet."""
    try:
        return os.read(descriptor, CHUNK)
    except BlockingIOError:
        return None
    except OSError:  # A terminal ends with EIO.
        return b""


def _discard(descriptor: int) -> None:
    """Keep reading, so that a child left in the background does not die of a broken pipe."""
    loop = asyncio.get_running_loop()

    def drop() -> None:
        if _read(descriptor) == b"":
            loop.remove_reader(descriptor)
            os.close(descriptor)

    loop.add_reader(descriptor, drop)


def _set_size(terminal: int, size: Event) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", size["rows"], size["columns"], 0, 0))


class Process:
    """A command in a session and a cgroup of its own, and the agent's ends of its pipes or terminal."""

    def __init__(
        self, request: Event, defaults: Defaults, workload: Workload, journal: Journal, *, one_output: bool
    ) -> None:
        user = defaults.account(request)
        workdir = defaults.resolve(request.get("workdir") or ".", user)
        if not os.path.isdir(workdir):
            raise StreamError("invalid", f"The working folder {os.path.normpath(workdir)} does not exist.")
        # The command that is listed and logged has no secret filled in.
        self.command: list[str] = request.get("shown") or request["command"]
        self.user = user.name
        self.killed_by: int | None = None
        self.ran_out_of_memory = False
        self.outlives_caller = False
        self.may_outlive_caller = not request.get("probe")
        self.is_shell = bool(request.get("is_shell"))  # The console's, which stays when its user leaves.
        self._is_work = not (request.get("probe") or request.get("is_server"))
        self.has_terminal = bool(request.get("tty"))
        self.is_login = self.has_terminal or bool(request.get("is_login"))  # A terminal, or an SSH server.
        env = {"PATH": DEFAULT_PATH, "HOME": user.home, "USER": user.name, "LOGNAME": user.name}
        env |= {"SHELL": user.shell, "LANG": "C.UTF-8"} | ({"TERM": "xterm"} if self.has_terminal else {})
        env |= defaults.env | defaults.added | request.get("env", {})
        stated = (
            (defaults.env.keys() - defaults.supplied) | defaults.added.keys() | request.get("env", {}).keys()
        )
        command = logins.keep_stated(request["command"], env, stated)

        self._workload, self._cgroup = workload, workload.take()
        self._earlier_memory_kills = self._cgroup.memory_kills()
        self._is_released = False
        theirs = self._open_terminal(request["tty"]) if self.has_terminal else self._open_pipes(one_output)
        ours = [self._input, *self._outputs.values()]
        self._input_pipe = pipelines.identify(os.fstat(theirs[0]))
        try:
            for descriptor in theirs:
                os.fchown(descriptor, user.uid, user.gid)  # Or `> /dev/stderr` would be refused.
            self._child = subprocess.Popen(
                command,
                stdin=theirs[0],
                stdout=theirs[1],
                stderr=theirs[-1],
                cwd=workdir,
                env=env,
                start_new_session=True,
                preexec_fn=lambda: self._become(user),
            )
        except OSError as error:
            for descriptor in ours:
                os.close(descriptor)
            workload.give_back(self._cgroup)
            raise CannotStart(self.command[0], error) from None
        finally:
            for descriptor in set(theirs):
                os.close(descriptor)
        for descriptor in ours:
            os.set_blocking(descriptor, False)
        self.pid = self._child.pid
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._held: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._journal = None if request.get("probe") else journal
        self._note("start", " ".join(self.command)[:JOURNALLED_COMMAND].encode(errors="replace"))

    def _note(self, what: str, data: bytes) -> None:
        if self._journal:
            self._journal.add(self.pid, what, data)

    def _note_exit(self) -> None:
        """Once, and after its output."""
        self._note("exit", b"%d" % self.exit_code.result())
        self._journal = None

    def _open_terminal(self, size: Event) -> list[int]:
        self._input, theirs = os.openpty()
        _set_size(self._input, size)
        self._outputs = {Kind.OUTPUT: os.dup(self._input)}
        return [theirs, theirs]

    def _open_pipes(self, one_output: bool) -> list[int]:
        their_input, self._input = os.pipe()
        kinds = [Kind.OUTPUT] if one_output else [Kind.OUTPUT, Kind.ERROR_OUTPUT]
        pipes = {kind: os.pipe() for kind in kinds}
        self._outputs = {kind: ours for kind, (ours, _) in pipes.items()}
        if one_output:  # The log's pipe is its only buffer while the node's worker restarts.
            fcntl.fcntl(self._outputs[Kind.OUTPUT], fcntl.F_SETPIPE_SZ, PIPE_CAPACITY)
        return [their_input, *(theirs for _, theirs in pipes.values())]

    def _become(self, user: User) -> None:
        self._cgroup.enter()
        if self.has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.setgroups(user.groups)
        os.setgid(user.gid)
        os.setuid(user.uid)

    def reaped(self, wait_status: int) -> None:
        code = self._child.returncode = os.waitstatus_to_exitcode(wait_status)
        self.killed_by = -code if code < 0 else None
        self.exit_code.set_result(code if code >= 0 else 128 - code)
        # A shell passes on the status of a child that was killed.
        self.ran_out_of_memory = (
            self.exit_code.result() == 128 + signal.SIGKILL
            and self._cgroup.memory_kills() > self._earlier_memory_kills
        )
        if self._is_released:
            self._note_exit()
            self._workload.give_back(self._cgroup)

    @property
    def keeps_awake(self) -> bool:
        """A shell that waits at its prompt does not."""
        return len(self._cgroup.pids()) > 1 if self.is_shell else self._is_work

    @property
    def takes_input(self) -> bool:
        return self._input >= 0

    def signal(self, number: int, *, to_descendants: bool = True) -> None:
        """Those that ask it to end reach every descendant, and the others its process group."""
        if self.exit_code.done():
            return
        if to_descendants and number in (signal.SIGKILL, signal.SIGTERM):
            self._cgroup.send_signal(number, but=self.pid)
        with contextlib.suppress(ProcessLookupError):  # It may have left its cgroup.
            (os.kill if number == signal.SIGTERM else os.killpg)(self.pid, number)

    def resize(self, size: Event) -> None:
        if self.has_terminal and self.takes_input:
            _set_size(self._input, size)

    async def write(self, data: bytes) -> None:
        """Input for a command that has stopped reading it is dropped, as in a shell's pipeline."""
        rest = memoryview(data)
        while rest and self._input >= 0 and not self.exit_code.done():
            try:
                rest = rest[os.write(self._input, rest) :]
            except BlockingIOError:
                await _until_ready(self._input, writing=True, unless=[self.exit_code])
            except OSError:
                return

    async def end_input(self) -> None:
        if self.has_terminal:
            await self.write(END_OF_TRANSMISSION)
        else:
            self._close_input()

    def _close_input(self) -> None:
        if self._input >= 0:
            os.close(self._input)
            self._input = -1

    def hold_output(self, held: bool) -> None:
        """While it is held, output stays in the pipe."""
        if held and not self._held.done():
            self._held.set_result(None)
        elif not held and self._held.done():
            self._held = asyncio.get_running_loop().create_future()

    async def relay_output(self, send: Send) -> int | None:
        """Send all that the command writes, and return its exit code, or None once its output is held."""

        async def note_and_send(kind: Kind, data: bytes) -> None:
            if not self.is_login:  # A terminal echoes what is typed, and SSH is encrypted.
                self._note("stdout" if kind is Kind.OUTPUT else "stderr", data)
            await send(kind, data)

        async with asyncio.TaskGroup() as group:
            for kind, descriptor in self._outputs.items():
                group.create_task(self._relay(descriptor, kind, note_and_send))
        ends: list[asyncio.Future[Any]] = [self.exit_code, self._held]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        return None if self._held.done() else self.exit_code.result()

    async def _relay(self, descriptor: int, kind: Kind, send: Send) -> None:
        while not (self.exit_code.done() or self._held.done()):
            if (data := _read(descriptor)) == b"":
                return
            if data:
                await send(kind, data)
            else:
                await _until_ready(descriptor, writing=False, unless=[self.exit_code, self._held])
        await self._relay_the_rest(descriptor, kind, send)

    async def _relay_the_rest(self, descriptor: int, kind: Kind, send: Send) -> None:
        """Children in the background may hold the pipe for ever, so only helpers are waited for."""
        waited, last_output, sent, is_last_round = 0.0, 0.0, 0, False
        while not self._held.done() and sent < HELPER_OUTPUT:
            round_ends = sent + PIPE_CAPACITY
            while sent < round_ends and not self._held.done() and (data := _read(descriptor)) is not None:
                if not data:
                    return
                sent, last_output = sent + len(data), waited
                await send(kind, data)
            if is_last_round:
                return
            began = time.monotonic()
            # It looks at the processes' files, which may be on a mount that hangs.
            wait_until = await asyncio.to_thread(
                pipelines.patience, self._cgroup.pids(), self._input_pipe, last_output
            )
            is_last_round = waited >= min(wait_until, HELPER_SECONDS)
            if not is_last_round:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(HELPER_POLL_SECONDS):
                        await _until_ready(descriptor, writing=False, unless=[self._held])
            waited += time.monotonic() - began

    def release(self) -> None:
        self._close_input()
        for descriptor in self._outputs.values():
            _discard(descriptor)
        self._is_released = True
        if self.exit_code.done():
            self._note_exit()
            self._workload.give_back(self._cgroup)


class ProcessTable:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self.workload: Workload  # From the time that the root is mounted.
        self.running: dict[int, Process] = {}
        self.journal = Journal()

    def start(self, request: Event, *, one_output: bool = False) -> Process:
        process = Process(request, self._defaults, self.workload, self.journal, one_output=one_output)
        self.running[process.pid] = process
        return process

    def reap(self) -> None:
        """Process 1 inherits every orphan, so it waits for any child."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if process := self.running.pop(ended[0], None):
                    process.reaped(ended[1])
