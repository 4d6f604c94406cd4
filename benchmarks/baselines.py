"""The floors of benchmarks/sandboxes.py that need a node's parts but no control plane. It prints JSON."""

import asyncio
import contextlib
import json
import os
import shutil
import statistics
import time

import httpx
import psutil

from cubenode import layout
from cubenode.host.image_cache import ImageCache
from cubenode.logs import Log
from cubenode.sandboxes import starting
from cubenode.threads import finish
from cubenode.vm import disks
from cubenode.vm.domain import Domain, domain_xml
from cubenode.vm.hypervisor import vm_user
from cubenode.vm.machine import Machine
from cubenode.vm.snapshots import Snapshots
from cubenode.vm.waking import wake
from cubespec.messages import SandboxSpec, TemplateSpec
from cubespec.streams import Kind
from cubeweb.home import CONTROL_SOCKET
from tests.support import bare_node

IDLERS, REST_SECONDS = 4, 10  # So that both sides share QEMU's own pages among as many.
LIMITS = {"cpu": 1000, "memory": 512 << 20, "ephemeral-storage": 4 << 30}
BASE = TemplateSpec(name="base", image="base", limits=LIMITS)
SPEC = SandboxSpec(
    name="guest", template=BASE, command=[], env={}, user="user", workdir="", requests={}, limits=LIMITS
)


async def boot_cold(host, name="guest"):
    """Its memory is ordinary, and shared with nothing."""
    folder = layout.make_folder(layout.SCRATCH / name)
    domain = Domain(
        name, folder, host.network.reserve(), cpus=1, memory=LIMITS["memory"], image=layout.image("base")
    )
    disks.create_empty(domain.disk, LIMITS["ephemeral-storage"])
    machine = Machine(host, domain, Log(folder / "console.log"))
    await machine.boot()
    await machine.channel.call("mount_root", entropy=os.urandom(64).hex())
    await wake(machine, "guest", SPEC)
    return machine


async def seconds_of(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def run_true(machine):
    with contextlib.closing(await machine.channel.open({"event": "exec", "command": ["true"]})) as stream:
        await stream.receive_event("started")
        kind, ending = await stream.receive()
        assert (kind, json.loads(ending)["exit_code"]) == (Kind.EVENT, 0)


async def run_true_through_the_api(client, sandbox_id):
    answer = await client.post(
        f"http://localhost/api/v1/sandboxes/{sandbox_id}/exec/", json={"command": ["true"]}
    )
    assert answer.json()["exit_code"] == 0


async def measure(host, runs, sandbox_id):
    snapshots, found = Snapshots(host, ImageCache(0), lambda: None), {}
    snapshot = await snapshots.get(BASE, LIMITS)

    def note(name, value):
        found.setdefault(name, []).append(value)

    def new_machine():
        folder = layout.make_folder(layout.SCRATCH / f"clone-{os.urandom(4).hex()}")
        domain = snapshot.clone_domain(folder.name, folder, host.network.reserve(), LIMITS)
        return Machine(host, domain, Log(folder / "console.log"))

    for _ in range(int(runs)):
        domain = (machine := new_machine()).domain
        shutil.copyfile(snapshot.blank_overlay, domain.disk)
        os.chown(domain.disk, *[vm_user(domain.slot) or -1] * 2)
        await host.network.connect(domain.slot)
        xml = domain_xml(domain, host.platform, vm_user(domain.slot))
        note("libvirt", await seconds_of(finish(host.hypervisor.create_paused, xml)))
        await machine.destroy()

        machine = new_machine()
        note("launch", await seconds_of(starting.launch_clone(machine, snapshot)))
        note("load", await seconds_of(starting.run_clone(machine, snapshot, snapshots)))
        note("wake", await seconds_of(starting.personalize(machine, "guest", SPEC)))
        await machine.destroy()

    await starting.clone(machine := new_machine(), "guest", SPEC, snapshot, snapshots)
    transport = httpx.AsyncHTTPTransport(uds=str(layout.SOCKETS / CONTROL_SOCKET))
    headers = {"Authorization": f"Bearer {os.environ['CUBEWEB_TOKEN']}"}
    async with httpx.AsyncClient(transport=transport, headers=headers) as client:
        for number in range(5 + int(runs)):  # In turns, since the machine's speed drifts.
            pair = (
                await seconds_of(run_true(machine)),
                await seconds_of(run_true_through_the_api(client, sandbox_id)),
            )
            if number >= 5:
                note("true", pair[0])
                note("true through the API", pair[1])
    await machine.destroy()
    machines = [await boot_cold(host, f"guest-{number}") for number in range(IDLERS)]
    await asyncio.sleep(REST_SECONDS)
    found["cold memory"] = statistics.median(psutil.Process(it.pid).memory_full_info().pss for it in machines)
    for machine in machines:
        await machine.destroy()
    print(json.dumps(found))


if __name__ == "__main__":
    bare_node.serve(measure)
