"""Which QEMU is whose. One that came from a pool has no sandbox's id on its command line."""

import contextlib
import os
import re
from pathlib import Path


def sandbox_of(qemu):
    """The id of the sandbox whose disk it has open."""
    for descriptor in Path(f"/proc/{qemu.pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            if found := re.search(r"/sandboxes/(\w+)/(disk\.qcow2|part-)", os.readlink(descriptor)):
                return found[1]
    return None
