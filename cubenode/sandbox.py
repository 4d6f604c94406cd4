"""The life of one placement of a sandbox on this node."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.guest.mux import MESSAGE_COST
from cubenode.logs import Log
from cubenode.network import Slot
from cubenode.threads import finish
from cubenode.vm.channel import Channel
from cubenode.vm.domain import Domain
from cubenode.vm.machine import Host, Machine
from cubenode.vm.snapshots import Snapshot, Snapshots, snapshot_disk, vm_cpus
from cubespec import sizes
from cubespec.messages import Order, Outcome, Report
from cubespec.resources import CPU, MEMORY
from cubespec.streams import Kind, StreamError, decode_event

FORMAT = 1
START_SECONDS = 120
TEARDOWN_RETRY_SECONDS = 2
LOG_BYTES_A_SECOND = 8 << 20
SHELL_STATUS = {"command_not_found": 127, "cannot_execute": 126, "invalid": 126}

log = logging.getLogger(__name__)


class Record(BaseModel):
    """A sandbox's `record.json`: all that a restarted worker needs to carry on."""

    format: int = FORMAT
    order: Order
    slot: int | None = None
    snapshot: Path | None = None
    report: Report | None = None


@dataclass(frozen=True)
class Services:
    host: Host
    snapshots: Snapshots
    send_report: Callable[[str, Report], Awaitable[None]]


class Sandbox:
    def __init__(self, record: Record, services: Services) -> None:
        self.record = record
        self.order = record.order
        self._services = services
        self._folder = layout.SANDBOXES / self.order.id
        self.machine: Machine | None = None
        self._life: asyncio.Task[None] | None = None
        self._reachable = asyncio.Event()
        self.logs = {name: Log(self._folder / f"{name}.log") for name in ("main", "console")}

    @property
    def domain_name(self) -> str:
        return f"sandbox-{self.order.id}-{self.order.generation}"

    @property
    def ended(self) -> bool:
        return self.record.report is not None and self.record.report.outcome is not Outcome.RUNNING

    async def channel(self) -> Channel:
        await self._reachable.wait()
        if self.machine is None:
            raise StreamError("not_running", "The sandbox is not running.")
        return self.machine.channel

    def start(self) -> None:
        self._life = asyncio.create_task(self._live(self._clone))

    def adopt(self) -> None:
        self._life = asyncio.create_task(self._live(self._take_over))

    def report_of(self, outcome: Outcome, **details: object) -> Report:
        return Report.model_validate({"generation": self.order.generation, "outcome": outcome, **details})

    async def stop(self) -> None:
        """Destroy the VM and its disk, and keep the logs."""
        if self._life:
            self._life.cancel()
            await asyncio.wait([self._life])
        await self._tear_down()

    async def remove(self) -> None:
        await self.stop()
        await finish(shutil.rmtree, self._folder, True)

    def remember(self, report: Report) -> Report:
        self.record.report = report
        with contextlib.suppress(OSError):  # The report matters more than a record on a full disk.
            self._save()
        log.info("Sandbox %s is %s %s", self.order.id, report.outcome, report.reason)
        return report

    async def conclude(self, report: Report) -> None:
        await self._services.send_report(self.order.id, self.remember(report))

    def _save(self) -> None:
        draft = self._folder / "record.draft"
        draft.touch(0o600)
        draft.write_text(self.record.model_dump_json())
        draft.replace(self._folder / "record.json")

    async def _live(self, begin: Callable[[], Awaitable[Report | None]]) -> None:
        try:
            ending = await begin() or await self._watch()
        except Exception as error:
            if not isinstance(error, NodeError | OSError):
                log.exception("Sandbox %s failed", self.order.id)
            outcome = Outcome.LOST if self.record.report else Outcome.START_FAILED
            ending = self.report_of(outcome, reason="NodeError", message=str(error))
        while True:  # Its room is held until this has worked.
            try:
                await self._tear_down()
                break
            except NodeError as error:
                log.warning("Cannot remove sandbox %s yet: %s", self.order.id, error)
                await asyncio.sleep(TEARDOWN_RETRY_SECONDS)
        await self.conclude(ending)

    def _make_machine(self, slot: Slot, snapshot: Snapshot) -> Machine:
        spec = self.order.spec
        self._services.snapshots.hold(snapshot, self.order.id)
        domain = Domain(
            name=self.domain_name,
            folder=self._folder,
            slot=slot,
            cpus=vm_cpus(spec.limits),
            memory=sizes.vm_memory(spec.limits),
            image=layout.image(spec.template.image),
            memory_file=snapshot.memory,
            clone_of_disk=snapshot.disk,
            sandbox=(self.order.id, self.order.generation),
        )
        self.machine = Machine(self._services.host, domain, self.logs["console"])
        return self.machine

    async def _clone(self) -> Report | None:
        spec, host = self.order.spec, self._services.host
        layout.make_folder(self._folder)
        snapshot = await self._services.snapshots.get(spec.template, spec.limits)
        slot = host.network.reserve()
        machine = self._make_machine(slot, snapshot)
        self.record.slot, self.record.snapshot = slot.number, snapshot.folder
        self._save()
        async with machine.starting(START_SECONDS):
            shutil.copyfile(snapshot.blank_overlay, machine.domain.disk)
            await machine.launch(boots=False)
            try:
                await machine.run(snapshot.device_state.read_bytes())
            except (NodeError, StreamError, FileNotFoundError):
                self._services.snapshots.discard(snapshot)
                raise
            await self._personalize(machine)
            if spec.command and (refusal := await self._start_main(machine.channel)):
                return refusal
        self._reachable.set()
        await self.conclude(self.report_of(Outcome.RUNNING, address=slot.address))
        return None

    async def _personalize(self, machine: Machine) -> None:
        spec = self.order.spec
        disk = sizes.disk_size(spec.limits)
        if grow := disk > snapshot_disk(spec.template, spec.limits):
            await finish(self._services.host.hypervisor.resize_disk, self.domain_name, disk)
        await machine.channel.call(
            "personalize",
            entropy=os.urandom(64).hex(),
            hostname=spec.name[:63].rstrip(".-"),
            machine_id=uuid.uuid4().hex,
            network=machine.domain.slot.for_guest(),
            millicores=spec.limits[CPU],
            memory=spec.limits[MEMORY],
            grow_disk_to=disk if grow else 0,
            user=spec.user,
            workdir=spec.workdir,
            env=spec.env,
            time_ns=time.time_ns(),
        )

    async def _start_main(self, channel: Channel) -> Report | None:
        try:
            await channel.call("start_main", command=self.order.spec.command)
        except StreamError as error:
            if not (status := SHELL_STATUS.get(error.code)):
                raise
            return self.report_of(Outcome.EXITED, reason="CannotRun", message=error.message, exit_code=status)
        return None

    async def _take_over(self) -> None:
        assert self.record.slot
        assert self.record.snapshot
        machine = self._make_machine(Slot(self.record.slot), Snapshot(self.record.snapshot))
        async with machine.starting(START_SECONDS):
            await machine.adopt()
        self._reachable.set()

    async def _watch(self) -> Report:
        assert self.machine
        what = "The VM stopped by itself."
        try:
            if self.order.spec.command:
                return await self._follow_main(self.machine.channel)
            await asyncio.wait([self.machine.channel.closed])
        except StreamError as error:
            what = what if error.code == "disconnected" else error.message
        message = await self.machine.describe_failure(what)
        return self.report_of(Outcome.LOST, reason="VMStopped", message=message)

    async def _follow_main(self, channel: Channel) -> Report:
        stream, unpaced = await channel.open({"event": "follow_main"}), 0
        while (message := await stream.receive())[0] is not Kind.EVENT:
            with contextlib.suppress(OSError):  # A full disk on the node costs log lines, not the sandbox.
                self.logs["main"].append(message[1])
            if (unpaced := unpaced + len(message[1]) + MESSAGE_COST) > LOG_BYTES_A_SECOND // 10:
                unpaced = 0
                await asyncio.sleep(0.1)
        event = decode_event(message[1])
        status = event.get("exit_code")
        if type(status) is not int or not 0 <= status <= 255:
            raise StreamError("garbled", "The sandbox sent an exit status that is not one.")
        reason = "OOMKilled" if event.get("out_of_memory") else "Error" if status else "Completed"
        text = f"The main command exited with status {status}."
        return self.report_of(Outcome.EXITED, reason=reason, message=text, exit_code=status)

    async def _tear_down(self) -> None:
        machine, self.machine = self.machine, None
        self._reachable.set()
        try:
            if machine:
                await machine.destroy()
        except NodeError:
            self.machine = machine
            raise
        self._services.snapshots.release(self.order.id)
        (self._folder / "disk.qcow2").unlink(missing_ok=True)
        for stored in self.logs.values():
            stored.end()
