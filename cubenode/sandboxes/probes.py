"""Runs a sandbox's startup, readiness and liveness probes for as long as it runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from cubenode.vm.channel import Channel
from cubenode.vm.probing import try_once
from cubespec.probes import Probe, Probes
from cubespec.racing import race

EAGER_SECONDS = 0.5  # Between tries, until a sandbox is ready for the first time.


class Unhealthy(Exception):
    pass


async def watch(
    probes: Probes,
    channel: Channel,
    on_ready: Callable[[bool, str], Awaitable[None]],
    *,
    delayed: bool,
    stood_still_until: Callable[[], float] = float,
) -> None:
    """Runs until cancelled, or until a startup or liveness probe has failed too often."""

    async def try_fairly(probe: Probe) -> str:
        """A failure while the sandbox stood still for a save does not count."""
        while True:
            began = time.monotonic()
            if not (fault := await try_once(probe, channel)) or began > stood_still_until():
                return fault
            await asyncio.sleep(EAGER_SECONDS)

    async def wait_for_start(probe: Probe) -> None:
        await asyncio.sleep(probe.initial_delay_seconds if delayed else 0)

    async def keep_alive(probe: Probe, kind: str, *, until_passed: bool = False) -> None:
        await wait_for_start(probe)
        failures = 0
        while (fault := await try_fairly(probe)) or not until_passed:
            if (failures := failures + 1 if fault else 0) >= probe.failure_threshold:
                raise Unhealthy(f"Its {kind} probe failed: {fault}")
            await asyncio.sleep(probe.period_seconds)

    async def follow_readiness(probe: Probe) -> None:
        await wait_for_start(probe)
        passes = failures = 0
        has_been_ready = False
        while True:
            fault = await try_fairly(probe)
            passes, failures = (0, failures + 1) if fault else (passes + 1, 0)
            if passes == probe.success_threshold or failures == probe.failure_threshold:
                has_been_ready |= not fault
                await on_ready(not fault, fault and f"Its readiness probe failed: {fault}")
            eager = fault and not has_been_ready and failures * EAGER_SECONDS < probe.period_seconds
            await asyncio.sleep(EAGER_SECONDS if eager else probe.period_seconds)

    if probes.startup:
        await keep_alive(probes.startup, "startup", until_passed=True)
    if not probes.readiness:
        await on_ready(True, "")
    await race(
        follow_readiness(probes.readiness) if probes.readiness else _for_ever(),
        keep_alive(probes.liveness, "liveness") if probes.liveness else _for_ever(),
    )


async def _for_ever() -> None:
    await asyncio.Event().wait()
