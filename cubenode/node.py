"""A node from its start to its end: recover, choose an accelerator, register, send heartbeats."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import shutil
import time

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.control_plane.control import ControlPlane, Disowned, Unreachable
from cubenode.control_plane.gateway import Gateway
from cubenode.control_plane.store import prune_partial_downloads
from cubenode.errors import NodeError
from cubenode.host import saturation
from cubenode.host.confinement import Confinement
from cubenode.host.image_cache import ImageCache
from cubenode.host.part_cache import PartCache
from cubenode.host.room import vm_memory_cap
from cubenode.host.usage import UsageMeter
from cubenode.host.volumes import Volumes
from cubenode.network import Network
from cubenode.network.interception import Interception
from cubenode.peers.directory import Directory
from cubenode.peers.links import Links
from cubenode.peers.relay import Relay
from cubenode.sandboxes import held
from cubenode.sandboxes.reconciler import Reconciler
from cubenode.sandboxes.records import guests_of, stored_records
from cubenode.sandboxes.sandbox import Services
from cubenode.threads import finish
from cubenode.vm import accelerator
from cubenode.vm.cpus import Catalog
from cubenode.vm.domain import SHAPE, SHAPE_WITHOUT_MODULES, Platform
from cubenode.vm.hypervisor import Hypervisor
from cubenode.vm.machine import Host
from cubenode.vm.snapshots import Snapshots
from cubenode.warm_pools import spare
from cubenode.warm_pools.pools import Pools
from cubespec.messages import (
    PROTOCOL_VERSION,
    Accelerator,
    Heartbeat,
    HostReport,
    Registration,
    TemplateSpec,
    Welcome,
)
from cubespec.platforms import Support, VmPlatform
from cubespec.resources import CPU, MEMORY
from cubespec.version import VERSION

RETRY_SECONDS = 1
CONTACT_SECONDS = 3

log = logging.getLogger(__name__)


class Node:
    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        self._control = ControlPlane(config)
        self._usage = UsageMeter(config.allocatable)
        self._confinement = Confinement(config)
        self._saturation = saturation.Saturation()
        self._news = asyncio.Event()

    async def run(self) -> None:
        """Serve until cancelled, then stop every VM."""
        config = self._config
        prepare_folders(config)
        records = stored_records()
        host = Host(await finish(Hypervisor, config), Network(config), _platform(config, "tcg", ""))
        await host.network.prepare(guests_of(records))
        if config.accelerator:
            choice = accelerator.Choice(accelerator=config.accelerator, reason="it was asked for")
        else:
            choice = await accelerator.choose(host)
        host = dataclasses.replace(host, platform=await finish(platform, config, choice.accelerator))
        catalog = _catalog(choice.accelerator)
        support = _support(catalog, host.hypervisor.version)

        snapshots = Snapshots(host, ImageCache(config.image_cache_bytes), self._news.set)
        held_states, parts = held.stored_states(), PartCache(config.image_cache_bytes)
        in_use = {it.snapshot for it in held_states.values()}
        snapshots.load(in_use=in_use | {it.snapshot for it in records if it.snapshot})
        uploads = held.HeldStates(held_states, self._control, snapshots, parts)
        volumes = Volumes(host, snapshots)
        pools = Pools(config, host, snapshots, self._confinement, self._control, self._news.set)
        services = Services(
            host,
            snapshots,
            self._control,
            volumes,
            self._confinement,
            pools,
            catalog,
            support,
            parts,
            uploads,
        )
        reconciler = Reconciler(config, self._control, services)
        await reconciler.recover(records)
        await volumes.listen()
        gateway = Gateway(reconciler, self._control.trusted)
        registration = self._registration(choice, services, await gateway.listen(config), gateway.secret)
        directory, links = Directory(self._control), Links(config, host.network, self._control)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(host.network.serve(directory.addresses))
                group.create_task(Interception(host.network).serve())
                group.create_task(Relay(host.network, directory, links).serve())
                group.create_task(links.serve())
                group.create_task(self._report_hosts(host.network))
                group.create_task(reconciler.fence.keep())
                group.create_task(pools.keep())
                group.create_task(parts.keep_tidy(self._control))
                group.create_task(_tidy(host.hypervisor))
                group.create_task(self._follow_nudges(reconciler))
                group.create_task(self._watch_cpu(reconciler))
                # It registers again after any trouble, since the database may have been restored.
                while True:
                    welcome = await self._register(registration, reconciler)
                    links.announce()
                    for template in welcome.prepare:
                        group.create_task(_prepare(snapshots, template))
                    await self._send_heartbeats(welcome.heartbeat_seconds, services, reconciler)
        except asyncio.CancelledError:  # After a fault of its own, the VMs are left to the next worker.
            with contextlib.suppress(Unreachable):
                await self._control.heartbeat(await self._heartbeat(services, reconciler, ready=False))
            await reconciler.shut_down()
            await uploads.shut_down()
            await pools.shut_down()
            await snapshots.stop_builds()
            raise

    def _registration(
        self, choice: accelerator.Choice, services: Services, gateway: str, gateway_secret: str
    ) -> Registration:
        config, support = self._config, services.support
        own = services.catalog.choose(config.guest_cpu)
        if own.notice and config.remote:  # `up` tells of its own nodes.
            log.warning("%s", own.notice)
        return Registration(
            protocol=PROTOCOL_VERSION,
            architecture="amd64",
            accelerator=choice.accelerator,
            accelerator_reason=choice.reason,
            hypervisor=services.host.hypervisor.version,
            software_version=VERSION,
            platform=str(
                VmPlatform(accelerator=choice.accelerator, qemu=support.qemu, shape=SHAPE, cpu=own.cpu)
            ),
            support=support,
            cpu_notice=own.notice,
            labels=config.labels,
            capacity=config.capacity,
            allocatable=config.allocatable,
            vm_memory_cap=vm_memory_cap(config),
            max_starts=config.max_starts,
            cpu_enforcement=self._confinement.description,
            address=config.address,
            gateway=gateway,
            gateway_secret=gateway_secret,
        )

    async def _register(self, registration: Registration, reconciler: Reconciler) -> Welcome:
        said = ""
        while True:
            try:
                welcome = await self._control.register(registration)
            except Unreachable as error:
                if str(error) != said:
                    log.warning("Cannot register yet: %s", said := str(error))
                if isinstance(error, Disowned):
                    reconciler.compare([])
                await asyncio.sleep(RETRY_SECONDS)
            else:
                if said or self._config.remote:
                    log.info("Registered with the control plane")
                return welcome

    async def _follow_nudges(self, reconciler: Reconciler) -> None:
        while True:
            is_new = True
            async for sandbox_ids in self._control.nudges():
                if is_new:  # A heartbeat makes up for those that it has missed.
                    self._news.set()
                is_new = False
                for sandbox_id in sandbox_ids:
                    reconciler.nudge(sandbox_id)
            await asyncio.sleep(RETRY_SECONDS)

    async def _report_hosts(self, network: Network) -> None:
        while True:
            await asyncio.sleep(CONTACT_SECONDS)
            try:
                for occupant in await network.read_contacts():
                    if contacts := occupant.new_contacts():
                        await self._control.report_hosts(occupant.order.id, HostReport(contacts=contacts))
            except Unreachable:
                continue  # The heartbeats already tell of that.
            except NodeError as error:
                log.warning("Cannot read which hosts the guests reached: %s", error)

    async def _watch_cpu(self, reconciler: Reconciler) -> None:
        while True:
            await asyncio.sleep(saturation.SAMPLE_SECONDS)
            vms = [
                saturation.Vm(pid, it.order.spec.requests.get(CPU, 0), it.order.spec.limits[CPU])
                for it in reconciler.sandboxes.values()
                if (pid := it.pid)
            ]
            starting = sum(bool(it.machine and not it.record.report) for it in reconciler.sandboxes.values())
            load = await asyncio.to_thread(self._saturation.measure, vms, starting)
            if self._saturation.update(load, reconciler.starts, time.monotonic()):
                self._news.set()

    async def _heartbeat(
        self, services: Services, reconciler: Reconciler, *, ready: bool = True
    ) -> Heartbeat:
        pids = {name: pid for name, sandbox in reconciler.sandboxes.items() if (pid := sandbox.pid)}
        usage = await asyncio.to_thread(self._usage.measure, pids)
        is_short = usage.pressure or usage.node[MEMORY] > self._config.allocatable[MEMORY]
        is_relieved = is_short and services.pools.relieve()  # Spares go before anyone is evicted.
        return Heartbeat(
            ready=ready,
            usage=usage.node,
            snapshots=[services.pools.counted(it) for it in services.snapshots.statuses.values()],
            sandboxes=usage.sandboxes,
            consumed={name: so_far for name, it in reconciler.sandboxes.items() if (so_far := it.consumed())},
            volumes=usage.volumes,
            pressure=usage.pressure if ready and not is_relieved else [],
            cpu_saturated=self._saturation.is_reported,
        )

    async def _send_heartbeats(self, seconds: float, services: Services, reconciler: Reconciler) -> None:
        """Until one fails."""
        while True:
            self._news.clear()
            heartbeat, asked_at = await self._heartbeat(services, reconciler), time.monotonic()
            try:
                reply = await self._control.heartbeat(heartbeat)
            except Unreachable as error:
                log.warning("A heartbeat failed: %s", error)
                await asyncio.sleep(min(seconds, RETRY_SECONDS))
                return
            reconciler.fence.heard(asked_at, reply.assignments)
            reconciler.compare(reply.assignments)
            await services.held.report_lost(reply.held)
            services.volumes.erase(reply.deleted_volumes)
            services.pools.configure(reply.pools, reply.allocatable)
            await self._control.renew_trust(reply.trust)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), seconds)


async def _tidy(hypervisor: Hypervisor) -> None:
    while True:
        await asyncio.to_thread(hypervisor.trim_logs)
        prune_partial_downloads()
        await asyncio.sleep(2)


async def _prepare(snapshots: Snapshots, template: TemplateSpec) -> None:
    with contextlib.suppress(NodeError):  # The snapshot's status tells of it.
        await snapshots.get(template, template.limits)


def prepare_folders(config: NodeConfig) -> None:
    shutil.rmtree(layout.SCRATCH, ignore_errors=True)
    spare.clear_away()
    for folder in (
        layout.IMAGES,
        layout.SNAPSHOTS,
        layout.SANDBOXES,
        layout.VOLUMES,
        layout.SCRATCH,
        layout.PARTIAL,
        layout.HELD,
    ):
        layout.make_folder(folder)
    layout.image("base").unlink(missing_ok=True)
    layout.image("base").symlink_to(layout.CACHE / config.base_image)


_catalog = functools.cache(Catalog.of_this_machine)


def _support(catalog: Catalog, hypervisor: str) -> Support:
    # Emulation is the same on every machine, so there the models need not be listed.
    models = catalog.usable_models() if catalog.vendor else {}
    return Support(
        accelerator=catalog.accelerator,
        qemu=hypervisor.rpartition(".")[0],
        shapes=(SHAPE_WITHOUT_MODULES, SHAPE),
        vendor=catalog.vendor,
        features=tuple(catalog.features),
        models=tuple((name, tuple(lacking)) for name, lacking in sorted(models.items())),
    )


def _platform(config: NodeConfig, chosen: Accelerator, cpu_model: str) -> Platform:
    return Platform(chosen, cpu_model, layout.CACHE / config.runtime, layout.CACHE / config.memory_guard)


def platform(config: NodeConfig, chosen: Accelerator) -> Platform:
    catalog = _catalog(chosen)
    return _platform(config, chosen, catalog.argument(catalog.choose(config.guest_cpu).cpu))
