"""Folders that are built once, named by their recipe, and appear whole or not at all."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

Progress = Callable[[str], None]


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def cached(cache: Path, name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    folder = cache / f"{name}-{fingerprint(recipe)}"
    if folder.is_dir():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            draft = cache / f".{name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                # QEMU reads these as a user of its own, whatever the builder's umask.
                for path in (draft, *draft.iterdir()):
                    path.chmod(0o755 if path.is_dir() else 0o444)
                cache.chmod(0o755)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder
