"""The files that a restore has made so far, so that it can be taken back, also after it was killed."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path

from cubeweb.backups.disk import sync
from cubeweb.home import Home


class Journal:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._file = home.control / "restore.journal"
        self._names = self._file.read_text().split("\n")[:-1] if self._file.exists() else []

    def claim(self, *paths: Path) -> None:
        """Before they are made."""
        names = [str(path.relative_to(self._home.path)) for path in paths]
        self._names += names
        with self._file.open("a") as file:
            file.writelines(f"{name}\n" for name in names)
        sync(self._file, self._home.control)

    def undo(self) -> None:
        while self._names:
            (self._home.path / self._names.pop()).unlink(missing_ok=True)
        self._file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.undo()
            raise

    def close(self) -> None:
        """Just before the last step. No signal, and no later restore, may take back one that succeeded."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        self._file.unlink(missing_ok=True)
        sync(self._home.control)
