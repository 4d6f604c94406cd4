"""Debian roots as tar archives, from mmdebstrap."""

import contextlib
import os
import signal
import subprocess
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from cubenode.errors import NodeError
from cubenode.host import programs
from cubenode.images.cache import Progress

SUITE = "bookworm"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def bootstrap(archive: Path, options: Sequence[str], progress: Progress) -> None:
    mode = "root" if os.geteuid() == 0 else "unshare"
    command = [programs.find("mmdebstrap"), f"--mode={mode}", "--format=tar", f"--keyring={KEYRING}"]
    command += [*options, SUITE, "-", *filter(None, [os.environ.get("CUBEWEB_DEBIAN_MIRROR")])]
    if mode == "root":  # Its mounts then go with it, however it ends.
        command = [programs.find("unshare"), "--mount", *command]
    # Its subordinate user must reach the temporary folder, and /tmp may be small or mounted nodev.
    env = os.environ | {"PATH": programs.search_path(), "TMPDIR": "/var/tmp"}
    last_lines: deque[str] = deque(maxlen=12)
    with (
        archive.open("wb") as output,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            cwd="/",
            env=env,
            text=True,
            errors="replace",
            umask=0o022,
            start_new_session=True,
        ) as process,
    ):
        assert process.stderr
        try:
            for line in process.stderr:
                last_lines.append(line)
                if line.startswith("I: ") and line.endswith("...\n"):
                    progress(line.removeprefix("I: ").removesuffix("...\n"))
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)
            process.communicate()  # It removes its temporary root.
            raise
    if process.returncode:
        raise NodeError(
            "mmdebstrap could not build a Debian root. It needs a Debian mirror; CUBEWEB_DEBIAN_MIRROR "
            f"names another one. It ended with:\n{''.join(last_lines)}"
        )
