"""Saved memory loads only into the QEMU that saved it, by minor version. These checks warn of a new one."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator

from cubenode.host import programs
from cubeweb.home import Home
from cubeweb.local.checks import Finding

QEMU = "qemu-system-x86_64"
SUBJECT = "saved state and QEMU's version"
FROM_DISK = "`cubeweb resume --from-disk` and `cubeweb run --snapshot=NAME --from-disk` keep the files only."


def _series(pattern: str, *command: str) -> str | None:
    if not (program := shutil.which(command[0], path=programs.search_path())):
        return None
    env = os.environ | {"LC_ALL": "C"}
    said = subprocess.run([program, *command[1:]], capture_output=True, text=True, env=env).stdout
    found = re.search(rf"{pattern}(\d+\.\d+)", said)
    return f"QEMU {found[1]}" if found else None


def _saved_states(home: Home) -> Counter[str] | None:
    """None on a machine that does not have the control plane's database."""
    if not (home.database.exists() or os.environ.get("CUBEWEB_DATABASE_URL")):
        return None
    from django.db import DatabaseError

    from cubeweb.local import environment

    environment.set_up_django(home)
    from apps.sandboxes.stranding import states_by_qemu

    try:
        return states_by_qemu()
    except DatabaseError:
        return None


def examine(home: Home) -> Iterator[Finding]:
    if not (installed := _series("version ", QEMU, "--version")):
        return
    offered = _series(r"Candidate: (?:\d+:)?", "apt-cache", "policy", programs.PACKAGES[QEMU]) or installed
    states = _saved_states(home)
    findings = [
        Finding(
            SUBJECT,
            f"{_counted(count)} saved with {qemu}, which no node has. This machine has {installed}.",
            f"Install {qemu} again, or join a node that has it. Without it, {FROM_DISK}",
            fatal=False,
        )
        for qemu, count in sorted((states or {}).items())
        if qemu != installed
    ]
    if offered != installed:
        known = f" {_counted(states[installed])} saved with it." if states and states[installed] else ""
        findings.append(
            Finding(
                SUBJECT,
                f"An upgrade would replace {installed} with {offered}, which cannot load the memory of "
                f"sandboxes that run or are paused now, or of their snapshots.{known}",
                f"Let them finish first, or keep it: sudo apt-mark hold {programs.PACKAGES[QEMU]}. "
                f"After the upgrade, {FROM_DISK}",
                fatal=False,
            )
        )
    yield from findings or [Finding(SUBJECT)]


def _counted(count: int) -> str:
    return (
        "1 paused sandbox or snapshot was" if count == 1 else f"{count} paused sandboxes and snapshots were"
    )
