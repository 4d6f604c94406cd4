"""`$CUBEWEB_HOME/env`, which people source to reach a local cluster."""

import contextlib
import shlex
import sys
from pathlib import Path

from cubespec.environment import client_variables, export_lines
from cubeweb.home import Home, write_private


def _set_aside_path(home: Home) -> Path:
    return home.control / "env.stopped"


def read(home: Home, *, stopped_too: bool = False) -> dict[str, str]:
    for path in (home.env, *([_set_aside_path(home)] if stopped_too else [])):
        with contextlib.suppress(OSError, ValueError):
            words = shlex.split(path.read_text(errors="surrogateescape"), comments=True)
            return dict(word.split("=", 1) for word in words if "=" in word)
    return {}


def is_left_behind(home: Home, url: str) -> bool:
    """Whether this address comes from a file whose `up` was killed, and so could not take it away."""
    return read(home).get("CUBEWEB_URL") == url and not home.is_in_use()


def set_aside(home: Home) -> None:
    """The file exists only while a sandbox can be created. Its token is kept for the next start."""
    with contextlib.suppress(FileNotFoundError):
        home.env.replace(_set_aside_path(home))


def write(home: Home, url: str, token: str) -> None:
    variables = {"CUBEWEB_HOME": str(home.path), **client_variables(url, token)}
    path = f'export PATH={shlex.quote(str(_link_program(home)))}:"$PATH"'
    write_private(home.env, f"{export_lines(variables)}\n{path}\n")
    _set_aside_path(home).unlink(missing_ok=True)


def _link_program(home: Home) -> Path:
    """A folder with `cubeweb` alone, so that the user's `python` and `pip` stay their own."""
    folder = home.path / "bin"
    folder.mkdir(exist_ok=True)
    write_private(folder / "cubeweb", f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m cubeweb "$@"\n')
    (folder / "cubeweb").chmod(0o700)
    return folder
