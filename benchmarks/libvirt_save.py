"""The baseline of benchmarks/pause.py: libvirt's own save and restore of an idle `base` guest."""

import json
import os
import time

from cubenode import layout
from cubenode.logs import Log
from cubenode.threads import finish
from cubenode.vm import disks
from cubenode.vm.domain import Domain
from cubenode.vm.machine import Host, Machine
from cubenode.vm.waking import wake
from cubenode.volumes import SERVER_TEMPLATE
from cubespec.messages import SandboxSpec
from tests.support import bare_node


async def measure(host: Host, cycles: str) -> None:
    """Its memory is ordinary, since libvirt knows nothing of a clone's."""
    folder = layout.make_folder(layout.SCRATCH / "guest")
    domain = Domain(
        "guest", folder, host.network.reserve(), cpus=1, memory=512 << 20, image=layout.image("base")
    )
    disks.create_empty(domain.disk, 4 << 30)
    machine = Machine(host, domain, Log(folder / "console.log"))
    await machine.boot()
    await machine.channel.call("mount_root", entropy=os.urandom(64).hex())
    limits = SERVER_TEMPLATE.limits
    blank = {"command": [], "env": {}, "workdir": "", "requests": {}}
    spec = SandboxSpec(name="guest", template=SERVER_TEMPLATE, user="user", limits=limits, **blank)
    await wake(machine, "guest", spec)
    libvirt, file = host.hypervisor._connection, folder / "saved"
    for _ in range(int(cycles)):
        began = time.perf_counter()
        await finish(libvirt.lookupByName(domain.name).save, str(file))
        saved = time.perf_counter()
        await finish(libvirt.restore, str(file))
        await machine.take_over()
        await wake(machine, "guest", spec)
        print(json.dumps([saved - began, time.perf_counter() - saved, file.stat().st_size]), flush=True)
    await machine.destroy()


if __name__ == "__main__":
    bare_node.serve(measure)
