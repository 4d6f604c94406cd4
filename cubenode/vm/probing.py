"""Tries one probe on a guest. It goes through the agent, so it needs no network."""

import asyncio
import contextlib
import re

from cubenode.vm.channel import Channel
from cubespec.probes import Hook, HttpGetAction, Probe
from cubespec.streams import Kind, Stream, StreamError, decode_event

AGENT_SECONDS = 5  # For the agent to start a command, which its timeout does not cover.
KEPT_OUTPUT = 500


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


async def run_hook(hook: Hook, channel: Channel, seconds: int) -> str:
    """What went wrong, if anything."""
    if hook.sleep:
        return await asyncio.sleep(min(hook.sleep.seconds, seconds), "")
    return await try_once(Probe(exec=hook.exec, http_get=hook.http_get, timeout_seconds=seconds), channel)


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
