"""Asks a sandbox's commands to end, and keeps the time that they have for it."""

import asyncio
import math
import time

from cubenode.vm.channel import Channel
from cubenode.vm.probing import run_hook
from cubespec.messages import SandboxSpec
from cubespec.requests import MAX_GRACE_SECONDS

CHECK_SECONDS = 1


async def terminate(channel: Channel, spec: SandboxSpec) -> None:
    """Returns when they have ended. In a Pod, the main command is left to end the others."""
    if spec.lifecycle.pre_stop:  # As in Kubernetes, its failure does not hold the stop up.
        await run_hook(spec.lifecycle.pre_stop, channel, MAX_GRACE_SECONDS)
    await channel.call("terminate", signal=spec.stop_signal, main_only=spec.is_pod)


class GracePeriod:
    def __init__(self) -> None:
        self._ends = math.inf

    def allow(self, seconds: float) -> None:
        """From now, unless it ends sooner already."""
        self._ends = min(self._ends, time.monotonic() + seconds)

    async def run_out(self) -> None:
        while (left := self._ends - time.monotonic()) > 0:
            await asyncio.sleep(min(left, CHECK_SECONDS))
