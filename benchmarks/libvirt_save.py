"""The baseline of benchmarks/pause.py: libvirt's own save and restore of an idle `base` guest."""

import json
import time

from benchmarks.baselines import SPEC, boot_cold
from cubenode.threads import finish
from cubenode.vm.machine import Host
from cubenode.vm.waking import wake
from tests.support import bare_node


async def measure(host: Host, cycles: str) -> None:
    """Its memory is ordinary, since libvirt knows nothing of a clone's."""
    machine = await boot_cold(host)
    domain, folder = machine.domain, machine.domain.folder
    libvirt, file = host.hypervisor._connection, folder / "saved"
    for _ in range(int(cycles)):
        began = time.perf_counter()
        await finish(libvirt.lookupByName(domain.name).save, str(file))
        saved = time.perf_counter()
        await finish(libvirt.restore, str(file))
        await machine.take_over()
        await wake(machine, "guest", SPEC)
        print(json.dumps([saved - began, time.perf_counter() - saved, file.stat().st_size]), flush=True)
    await machine.destroy()


if __name__ == "__main__":
    bare_node.serve(measure)
