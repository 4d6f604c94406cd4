"""What a guest is told after it has stood still or been copied, and what runs in it before its snapshot."""

import asyncio
import contextlib
import hashlib
import os
import time

from pydantic import TypeAdapter, ValidationError

from cubenode.errors import NodeError
from cubenode.vm.machine import Machine
from cubenode.vm.probing import try_once
from cubespec.environment import host_name, template_variables
from cubespec.messages import SandboxSpec, StartSpec, TemplateSpec, Version
from cubespec.racing import race
from cubespec.resources import CPU, MEMORY
from cubespec.streams import Kind, StreamError, decode_event, garbled
from cubespec.version import FIRST_RELEASE

PROBE_SECONDS = 0.5
SETTLE_SECONDS = 3  # For a start command that has no probe.
KEPT_OUTPUT = 1500
_VERSION: TypeAdapter[str] = TypeAdapter(Version)


async def wake(
    machine: Machine,
    own_id: str,
    spec: SandboxSpec,
    *,
    is_new: bool = False,
    grow_disk_to: int = 0,
    moves: bool = True,
    stays_frozen: bool = False,
    lease_seconds: float | None = None,
) -> str:
    """Returns the version of its agent.

    A spare leaves its template's processes frozen, and keeps its address when it is claimed.
    """
    identity = {
        "hostname": host_name(spec.host_name or spec.name),
        "machine_id": hashlib.sha256(own_id.encode()).hexdigest()[:32],
        "millicores": spec.limits[CPU],
        "memory": spec.limits[MEMORY],
        "grow_disk_to": grow_disk_to,
        "env": spec.supplied_env | spec.env,
        "supplied": list(spec.supplied_env.keys() - spec.env.keys()),
        **spec.model_dump(include={"user", "workdir"}),
    }
    network, entropy = machine.domain.slot.for_guest() if moves else None, os.urandom(64).hex()
    answer = await machine.channel.call(
        "wake",
        is_new=is_new,
        identity=identity,
        network=network,
        entropy=entropy,
        time_ns=time.time_ns(),
        stays_frozen=stays_frozen,
        lease_seconds=lease_seconds,
    )
    try:
        return _VERSION.validate_python(answer.get("version", FIRST_RELEASE))
    except ValidationError:
        raise garbled("a version that is not one") from None


async def run_start_command(machine: Machine, template: TemplateSpec, start: StartSpec) -> None:
    """It is left frozen, for each clone to thaw once that has an identity of its own."""
    limits = {CPU: 1000 * machine.domain.cpus, MEMORY: machine.domain.memory}
    program = start.model_dump(include={"command", "env", "user", "workdir"})
    program["supplied_env"] = template_variables(template.name)
    spec = SandboxSpec(name=template.name, template=template, requests={}, limits=limits, **program)
    await wake(machine, machine.domain.name, spec, is_new=True)
    output, fault = b"", "It was not tried."

    async def follow() -> None:
        nonlocal output
        request = {"event": "start_job", "command": start.command, "tag": "start", "is_server": True}
        with contextlib.closing(await machine.channel.open(request, own=True)) as stream:
            await stream.receive_event("started")
            while (message := await stream.receive())[0] is not Kind.EVENT:
                output = (output + message[1])[-KEPT_OUTPUT:]
        if status := decode_event(message[1]).get("exit_code"):
            raise NodeError(f"It exited with status {status!s:.3}.")
        await asyncio.Event().wait()  # It may have left a server in the background.

    async def until_ready() -> None:
        nonlocal fault
        await asyncio.sleep(start.readiness.initial_delay_seconds if start.readiness else SETTLE_SECONDS)
        while start.readiness and (fault := await try_once(start.readiness, machine.channel)):
            await asyncio.sleep(PROBE_SECONDS)

    try:
        await asyncio.wait_for(race(follow(), until_ready()), start.timeout)
    except (TimeoutError, NodeError, StreamError) as error:
        why = (
            f"It was not ready in {start.timeout:g} s: {fault}" if isinstance(error, TimeoutError) else error
        )
        raise NodeError(
            f"The start command failed. {why}\n{output.decode(errors='replace')}".strip()
        ) from None
    await machine.channel.call("detach", sync=True)
