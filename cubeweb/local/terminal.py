"""What `up` prints: prefixed log lines, and progress that also shows where there is no terminal."""

import contextlib
import time

from rich.console import Console
from rich.text import Text

from cubespec import logs

REMINDER_SECONDS = 15


class Terminal:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._console.on_broken_pipe = lambda: None  # type: ignore[method-assign]
        self._spinner = self._console.status("")
        self._step = ""
        self._since = self._reminded = 0.0

    def say(self, text: str | Text = "") -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not get in the way of a clean stop.
            self._console.print(text, markup=False)

    def log(self, name: str, line: str) -> None:
        printable = "".join(character for character in line if character.isprintable())
        if logs.is_structured():
            self.say(logs.from_process(name, printable))
        else:
            self.say(Text.assemble((f"{name:<10}| ", "dim"), printable))

    def progress(self, step: str) -> None:
        now = time.monotonic()
        if step != self._step:
            self._step, self._since, self._reminded = step, now, now
            if not self._console.is_terminal:
                self.log("up", step)
        elif not self._console.is_terminal and now - self._reminded > REMINDER_SECONDS:
            self._reminded = now
            self.log("up", f"{step} ({now - self._since:.0f} s)")
        if self._console.is_terminal:
            self._spinner.update(Text(step))
            self._spinner.start()

    def end_progress(self) -> None:
        with contextlib.suppress(OSError):
            self._spinner.stop()
