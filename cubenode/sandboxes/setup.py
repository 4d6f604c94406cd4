"""The steps that bring a sandbox from its order to a running VM."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING

from cubenode import layout
from cubenode.errors import NodeError, Unable
from cubenode.host.volumes import mount_request
from cubenode.sandboxes import saving, starting
from cubenode.sandboxes.services import Services
from cubenode.sandboxes.steps import Step, run_until_one_fails
from cubenode.vm import layering
from cubenode.vm.machine import Machine
from cubenode.vm.parts import Parts
from cubenode.vm.probing import run_hook
from cubenode.vm.snapshots import Snapshot
from cubenode.vm.waking import wake
from cubespec.messages import LayeredState, SavedState
from cubespec.streams import StreamError
from cubespec.version import FIRST_RELEASE

if TYPE_CHECKING:
    from cubenode.sandboxes.sandbox import Sandbox

START_SECONDS = 120
RESUME_SECONDS = 480
HOOK_SECONDS = 90
SHELL_STATUS = {"command_not_found": 127, "cannot_execute": 126, "invalid": 126}


class SetUp:
    """If a step fails, the sandbox's teardown undoes those before it."""

    _snapshot: Snapshot
    _machine: Machine
    _parts: Parts

    def __init__(self, sandbox: "Sandbox", services: Services) -> None:
        self._sandbox, self._services = sandbox, services
        self._held = contextlib.AsyncExitStack()
        self._cpu_model: str | None = None
        self._order = sandbox.order
        self._held_state = services.held.get(self._order.held)
        self.resumes = self._order.has_state and not self._order.from_disk
        self.cannot_run: tuple[int, str] | None = None  # The exit status and the message of its main command.

    def _steps(self) -> list[Step]:
        saved, spec = self._order.saved, self._order.spec
        is_whole, is_held = isinstance(saved, SavedState), bool(self._order.held)
        steps: list[tuple[Step, bool]] = [
            (self.make_folder, True),
            (self.take_held_state, is_held),
            (self.choose_cpu, self.resumes),
            (self.get_snapshot, not is_held),
            (self.take_vm, True),
            (self.fetch_values, spec.takes_values),
            (self.connect_network, True),
            (self.prepare_volumes, True),
            (self.limit_time, True),
            (self.fetch_parts, isinstance(saved, LayeredState)),
            (self.fetch_previous_log, is_whole),
            (self.take_logs, self._order.has_state and not is_whole),
            (self.load_state, self.resumes and is_whole),
            (self.load_layers, self.resumes and not is_whole),
            (self.launch, not self.resumes),
            (self.personalize, not self.resumes),
            (self.mount, not self.resumes and bool(spec.mounts)),
            (self.configure, spec.takes_values),
            (self.start_main_command, not self.resumes and bool(spec.command)),
            (self.run_start_hook, not self.resumes and bool(spec.lifecycle.post_start)),
        ]
        return [step for step, applies in steps if applies]

    async def run(self) -> Machine:
        async with self._held:
            await run_until_one_fails(self._steps())
        return self._machine

    def make_folder(self) -> None:
        layout.make_folder(self._sandbox.record.folder)

    def take_held_state(self) -> None:
        if not (state := self._services.held.get(self._order.held)):
            raise Unable("The node no longer holds its state.")
        self._snapshot = Snapshot(state.snapshot)
        self._parts = state.parts.linked_into(self._sandbox.record.folder)

    def choose_cpu(self) -> None:
        services = self._services
        self._cpu_model = starting.cpu_for(self._order, services.catalog, services.support, self._held_state)

    async def get_snapshot(self) -> None:
        self._snapshot = await starting.snapshot_for(
            self._order, self._services.snapshots, self._sandbox.store, self._services.parts
        )

    def take_vm(self) -> None:
        """A spare, or a new one that is not launched yet."""
        sandbox, pools = self._sandbox, self._services.pools
        self._held.enter_context(pools.making_way())
        if spare := None if self._order.has_state else pools.claim(self._order.spec, self._snapshot):
            self._machine = sandbox.claim(spare)
        else:
            self._machine = sandbox.make_machine(
                self._services.host.network.reserve(), self._snapshot, self._cpu_model
            )
        if self._held_state:
            self._machine.domain = replace(self._machine.domain, cpus=self._held_state.cpus)

    async def fetch_values(self) -> None:
        await self._sandbox.configuring.fetch()
        if (problem := self._sandbox.configuring.values.problem) and not self.resumes:
            raise Unable(problem)  # It went after the binding, so the sandbox waits for it in the queue.

    async def connect_network(self) -> None:
        record, network = self._sandbox.record, self._services.host.network
        record.network.forwards = network.forwards_for(self._order.spec.host_ports)
        record.save()
        await self._services.pools.give_way()
        await network.govern(self._machine.domain.slot, record.network)

    async def prepare_volumes(self) -> None:
        await self._services.volumes.prepare(self._machine.domain.slot)

    async def limit_time(self) -> None:
        """For all the steps that follow, which wait for the guest."""
        is_slow = self._order.has_state or self._sandbox.carryover.has_empty_dirs
        await self._held.enter_async_context(
            self._machine.starting(RESUME_SECONDS if is_slow else START_SECONDS)
        )

    async def fetch_parts(self) -> None:
        """A boot from the disk needs only the log."""
        state, sandbox = self._order.saved, self._sandbox
        assert isinstance(state, LayeredState)
        only = () if self.resumes else [state.previous_log or state.machine]
        self._parts = await saving.fetch_parts(
            state, self._order.spec.limits, sandbox.store, self._services.parts, sandbox.record.folder, only
        )

    def take_logs(self) -> None:
        carryover = self._sandbox.carryover
        carryover.log.unlink(missing_ok=True)
        if self._parts.previous_log:
            carryover.keep_log(self._parts.previous_log.read_bytes())
        if self._parts.log and self.resumes:
            self._sandbox.logs["main"].append(self._parts.log.read_bytes())

    async def load_layers(self) -> None:
        await layering.launch_from(self._machine, self._parts, self._order.spec.limits)
        await layering.run_from(self._machine, self._parts)
        await self._wake()

    async def _wake(self) -> None:
        order = self._order
        self._sandbox.agent_version = await wake(
            self._machine, order.id, order.spec, lease_seconds=order.lease_seconds
        )

    async def fetch_previous_log(self) -> None:
        assert isinstance(self._order.saved, SavedState)
        await starting.fetch_previous_log(self._order.saved, self._sandbox.store, self._sandbox.carryover)

    async def load_state(self) -> None:
        order, sandbox = self._order, self._sandbox
        assert isinstance(order.saved, SavedState)
        await starting.load(self._machine, order.saved, sandbox.store, sandbox.logs["main"])
        await self._wake()

    async def launch(self) -> None:
        if not self._sandbox.record.spare:
            await starting.launch_clone(self._machine, self._snapshot)
            await starting.run_clone(self._machine, self._snapshot, self._services.snapshots)

    async def personalize(self) -> None:
        order, sandbox = self._order, self._sandbox
        sandbox.agent_version = await starting.personalize(
            self._machine, order.id, order.spec, has_its_disk=order.from_disk, moves=not sandbox.record.spare
        )

    async def mount(self) -> None:
        if not self._order.has_state:
            await self._sandbox.carryover.restore_empty_dirs(self._machine.channel)
        await self._machine.channel.call("mount", **mount_request(self._order.spec.mounts))

    async def configure(self) -> None:
        configuring, channel = self._sandbox.configuring, self._machine.channel
        variables = configuring.variables()
        if self._sandbox.agent_version == FIRST_RELEASE and (variables or configuring.values.folders):
            raise NodeError("Its saved memory has an agent that takes no secrets. Start it with from_disk.")
        await (configuring.update if self.resumes else configuring.deliver)(channel, variables)

    async def start_main_command(self) -> None:
        command, shown = self._sandbox.configuring.command(), self._order.spec.command
        try:
            await self._machine.channel.call(
                "start_main", command=command, shown=shown if shown != command else None
            )
        except StreamError as error:
            if not (status := SHELL_STATUS.get(error.code)):
                raise
            self.cannot_run = status, error.message

    async def run_start_hook(self) -> None:
        hook = self._order.spec.lifecycle.post_start
        if (
            hook
            and not self.cannot_run
            and (fault := await run_hook(hook, self._machine.channel, HOOK_SECONDS))
        ):
            self.cannot_run = 1, f"Its postStart hook failed: {fault}"
