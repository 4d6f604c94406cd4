"""Temporary folders on the store's disk. Each is locked while in use, so a killed process's can be told."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings

PREFIXES = ("web-", "build-")
LOOSE_FILE_SECONDS = 86400


@contextlib.contextmanager
def _locked(folder: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def remove_abandoned() -> None:
    with _locked(shared := Path(str(settings.FILE_UPLOAD_TEMP_DIR))):
        for path in shared.iterdir():
            with contextlib.suppress(OSError):
                if path.name.startswith(PREFIXES):
                    with _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        shutil.rmtree(path)
                elif path.is_file() and time.time() - path.stat().st_mtime > LOOSE_FILE_SECONDS:
                    path.unlink()


@contextlib.contextmanager
def folder(prefix: str) -> Iterator[Path]:
    assert prefix in PREFIXES
    remove_abandoned()
    with contextlib.ExitStack() as held:
        with _locked(shared := Path(str(settings.FILE_UPLOAD_TEMP_DIR))):  # Until the new one is locked.
            own = Path(held.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=shared)))
            held.enter_context(_locked(own))
        yield own
