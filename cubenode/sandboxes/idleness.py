"""Tells when a sandbox is idle: no caller, command or connection, and next to no CPU use, for long enough."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from pydantic import BaseModel, ValidationError

from cubenode.vm.channel import Channel
from cubespec.messages import Amount, SandboxSpec
from cubespec.resources import CPU
from cubespec.streams import StreamError

IDLE_CORES = 0.02  # Or a quarter of its limit, if that is less.
LONGEST_BURST_SECONDS = 0.25  # Of CPU time above that, as for a probe.
POLL_SECONDS = 5
ANSWER_SECONDS = 10


class Activity(BaseModel):
    """What the guest says. A lie only changes when its own sandbox sleeps."""

    is_busy: bool  # A command runs, or a connection is open.
    cpu_microseconds: Amount
    packets: Amount


class Idleness:
    def __init__(self, spec: SandboxSpec) -> None:
        self._after = spec.idle_after
        self._cores = min(IDLE_CORES, spec.limits[CPU] / 4000)
        self._counts_packets = not any(it.volume for it in spec.mounts)  # NFS is never silent.
        self._callers = 0
        self._used_at = time.monotonic()
        self._used = asyncio.Event()
        self._last: tuple[float, Activity] | None = None
        self._excess = 0.0  # CPU seconds beyond its allowance.

    @property
    def is_idle(self) -> bool:
        return bool(self._after and not self._callers and time.monotonic() - self._used_at >= self._after)

    def note_use(self) -> None:
        was_idle, self._used_at = self.is_idle, time.monotonic()
        if was_idle:
            self._used.set()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.note_use()
        self._callers += 1
        try:
            yield
        finally:
            self.note_use()
            self._callers -= 1
            self._last = None  # What its caller made it do is over.

    def observe(self, activity: Activity, now: float) -> None:
        (then, before), self._last = self._last or (now, activity), (now, activity)
        spent = (activity.cpu_microseconds - before.cpu_microseconds) / 1e6
        self._excess = max(0, self._excess + spent - self._cores * (now - then))
        computes = self._excess > min(LONGEST_BURST_SECONDS, self._cores * (self._after or 0))
        if activity.is_busy or computes or (self._counts_packets and activity.packets != before.packets):
            self._excess = 0
            self.note_use()

    async def check(self, channel: Channel) -> bool:
        """Ask the guest now. One that cannot say is not idle."""
        if not self._callers:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    activity = Activity.model_validate(await channel.call("activity"))
                if self._last is None and self.is_idle:  # One reading cannot show what it computes.
                    self._used_at = time.monotonic() - (self._after or 0) / 4
                self.observe(activity, time.monotonic())
            except (StreamError, TimeoutError, ValidationError):
                self.note_use()
        return self.is_idle

    async def watch(self, channel: Channel, tell: Callable[[bool], Awaitable[None]]) -> None:
        """`tell` hears each result, also one that has not changed."""
        while self._after:
            await tell(self.is_idle)
            left = self._used_at + self._after - time.monotonic()
            is_settled = self._last and not self._callers
            seconds = (left if left > 0 else POLL_SECONDS) if is_settled else self._after / 4
            try:
                await asyncio.wait_for(self._used.wait(), min(seconds, POLL_SECONDS))
            except TimeoutError:
                await self.check(channel)
            self._used.clear()
