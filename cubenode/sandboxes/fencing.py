"""Keeps a sandbox from running twice when its node is cut off.

The control plane gives up on a silent node's sandboxes, and may start some of them elsewhere. Those stand
still here before that can happen, and carry on if the control plane turns out to have kept them.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection, Iterable

from cubenode import layout
from cubenode.sandboxes.sandbox import Sandbox
from cubespec.messages import Assignment, Goal

CHECK_SECONDS = 0.5
SHARE_OF_THE_TIME = 0.8


class Fence:
    def __init__(self, sandboxes: Collection[Sandbox]) -> None:
        """`sandboxes` is a live view. The time of the last contact outlasts the worker, in a file's own."""
        self._sandboxes = sandboxes
        silence = time.time() - layout.HEARD.stat().st_mtime if layout.HEARD.exists() else 0
        self._heard_at = time.monotonic() - max(0, silence)

    def heard(self, asked_at: float, assignments: Iterable[Assignment]) -> None:
        self._heard_at = asked_at
        with contextlib.suppress(OSError):
            layout.HEARD.touch()
            os.utime(layout.HEARD, (then := time.time() - (time.monotonic() - asked_at), then))
        goals = {(it.id, it.generation): it.goal for it in assignments}
        for sandbox in self._sandboxes:
            goal = goals.get((sandbox.order.id, sandbox.order.generation))
            if goal not in (None, Goal.KEEP_LOGS):
                sandbox.fence(False)
            if goal in (Goal.RUN, Goal.PAUSE):
                sandbox.note_acknowledged()

    def check(self) -> None:
        silence = time.monotonic() - self._heard_at
        for sandbox in self._sandboxes:
            order = sandbox.order
            limit = order.replaced_after if sandbox.record.is_acknowledged else order.start_replaced_after
            if limit is not None and silence > SHARE_OF_THE_TIME * limit:
                sandbox.fence(True)

    async def keep(self) -> None:
        while True:
            self.check()
            await asyncio.sleep(CHECK_SECONDS)
