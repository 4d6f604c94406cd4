"""A shell that keeps its variables and its folder from one cell to the next."""

import contextlib
import os
import shlex
import subprocess


class Bash:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def _start(self) -> "subprocess.Popen[str]":
        ours, self._theirs = os.pipe()
        process = subprocess.Popen(["bash"], stdin=subprocess.PIPE, pass_fds=[self._theirs], text=True)
        os.close(self._theirs)
        self._statuses = open(ours)  # noqa: SIM115  It lasts as long as the shell.
        return process

    def run(self, code: str, env: dict[str, str]) -> int:
        """Returns its status. After an exit or an interrupt, the next cell gets a new shell."""
        process = self._process = self._process or self._start()
        assert process.stdin
        words = [
            *(shlex.quote(name) + "=" + shlex.quote(value) for name, value in env.items()),
            "eval",
            shlex.quote(code),
        ]
        status = ""
        try:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(
                    f"{' '.join(words)} </dev/null {self._theirs}>&-; echo $? >&{self._theirs}\n"
                )
                process.stdin.flush()
                status = self._statuses.readline()
            return int(status) if status else process.wait()
        finally:
            if not status:
                process.kill()
                process.wait()
                self._statuses.close()
                self._process = None
