"""Runs a sandbox's probes. They go through its agent, so they need no network."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable

from cubenode.vm.channel import Channel
from cubespec.probes import HttpGetAction, Probe, Probes
from cubespec.racing import race
from cubespec.streams import Kind, Stream, StreamError, decode_event

EAGER_SECONDS = 0.5  # Between tries, until a sandbox is ready for the first time.
AGENT_SECONDS = 5  # For the agent to start a command, which its timeout does not cover.
KEPT_OUTPUT = 500


class Unhealthy(Exception):
    pass


async def watch(
    probes: Probes, channel: Channel, on_ready: Callable[[bool, str], Awaitable[None]], *, delayed: bool
) -> None:
    """Runs until cancelled, or until a startup or liveness probe has failed too often."""

    async def wait_for_start(probe: Probe) -> None:
        await asyncio.sleep(probe.initial_delay_seconds if delayed else 0)

    async def keep_alive(probe: Probe, kind: str, *, until_passed: bool = False) -> None:
        await wait_for_start(probe)
        failures = 0
        while (fault := await try_once(probe, channel)) or not until_passed:
            if (failures := failures + 1 if fault else 0) >= probe.failure_threshold:
                raise Unhealthy(f"Its {kind} probe failed: {fault}")
            await asyncio.sleep(probe.period_seconds)

    async def follow_readiness(probe: Probe) -> None:
        await wait_for_start(probe)
        passes = failures = 0
        has_been_ready = False
        while True:
            fault = await try_once(probe, channel)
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


async def try_once(probe: Probe, channel: Channel) -> str:
    """What is wrong, if anything."""
    if probe.exec:
        request = {
            "event": "exec",
            "command": probe.exec.command,
            "timeout": probe.timeout_seconds,
            "probe": True,
        }
    else:
        action = probe.http_get or probe.tcp_socket
        assert action
        request = {"event": "connect", "port": action.port}
    try:
        async with asyncio.timeout(probe.timeout_seconds + (AGENT_SECONDS if probe.exec else 0)):
            with contextlib.closing(await channel.open(request, own=True)) as stream:
                await stream.receive_event("started", "opened")
                if probe.exec:
                    return await _command_fault(stream)
                return await _http_fault(probe.http_get, stream) if probe.http_get else ""
    except TimeoutError:
        return f"no answer in {probe.timeout_seconds} s."
    except StreamError as error:
        return error.message


async def _command_fault(stream: Stream) -> str:
    output = b""
    while (message := await stream.receive())[0] is not Kind.EVENT:
        output = (output + message[1])[-KEPT_OUTPUT:]
    if (ending := decode_event(message[1])).get("timed_out"):
        return "its command timed out."
    status = ending.get("exit_code")
    return "" if status == 0 else f"status {status!s:.3}. {output.decode(errors='replace')}".strip()


async def _http_fault(action: HttpGetAction, stream: Stream) -> str:
    headers = {
        "Host": f"localhost:{action.port}",
        "User-Agent": "cubeweb-probe",
        "Accept": "*/*",
        "Connection": "close",
    }
    headers |= {header.name.title(): header.value for header in action.http_headers}
    lines = [
        f"GET /{action.path.removeprefix('/')} HTTP/1.1",
        *(f"{name}: {value}" for name, value in headers.items()),
    ]
    await stream.send(Kind.INPUT, "\r\n".join([*lines, "", ""]).encode())
    answer = b""
    while len(answer) < len("HTTP/1.1 200") and (message := await stream.receive())[0] is Kind.OUTPUT:
        answer += message[1]
    if not (status := re.match(rb"HTTP/1\.[01] ([0-9]{3})", answer)):
        return "the answer was not HTTP."
    with contextlib.suppress(TimeoutError, StreamError):  # Hanging up early would fill the server's log.
        async with asyncio.timeout(0.2):
            while (await stream.receive())[0] is Kind.OUTPUT:
                pass
    return "" if 200 <= int(status[1]) < 400 else f"HTTP status {int(status[1])}."
