"""Chooses KVM only where a guest really boots on it: on some hosts /dev/kvm opens but runs nothing."""

import fcntl
import os
import shutil
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.images.cache import fingerprint
from cubenode.logs import Log
from cubenode.threads import finish
from cubenode.vm.cpus import Catalog
from cubenode.vm.domain import Domain
from cubenode.vm.machine import Host, Machine
from cubespec.messages import Accelerator
from cubespec.sizes import SMALLEST_VM_MEMORY

PROBE_SECONDS = 12


class Choice(BaseModel):
    accelerator: Accelerator
    reason: str


async def choose(host: Host) -> Choice:
    if not os.path.exists("/dev/kvm"):
        return Choice(accelerator="tcg", reason="this machine has no /dev/kvm")
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return Choice(accelerator="tcg", reason="this user may not open /dev/kvm")
    # Remembered until the machine restarts or the software changes.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    key = fingerprint(boot, host.hypervisor.version)
    remembered = layout.CACHE / f"accelerator-{key}.json"
    with (layout.CACHE / ".accelerator.lock").open("w") as lock:
        await finish(fcntl.flock, lock, fcntl.LOCK_EX)
        if not remembered.exists():
            choice = await _probe(host)
            for outdated in layout.CACHE.glob("accelerator-*.json"):
                outdated.unlink()
            remembered.write_text(choice.model_dump_json())
        return Choice.model_validate_json(remembered.read_bytes())


async def _probe(host: Host) -> Choice:
    try:
        catalog = await finish(Catalog.of_this_machine, "kvm")
    except NodeError as error:
        return Choice(accelerator="tcg", reason=f"QEMU cannot use KVM ({str(error).splitlines()[-1]})")
    cpu_model = catalog.argument(catalog.choose(None).cpu)
    host = replace(host, platform=replace(host.platform, accelerator="kvm", cpu_model=cpu_model))
    folder = layout.make_folder(layout.SCRATCH / "probe")
    domain = Domain("probe", folder, host.network.reserve(), cpus=1, memory=SMALLEST_VM_MEMORY)
    machine = Machine(host, domain, Log(folder / "console.log"))
    try:
        async with machine.starting(PROBE_SECONDS):
            await machine.boot()
    except NodeError as error:
        why = str(error).splitlines()[0].rstrip(".")
        return Choice(accelerator="tcg", reason=f"a probe guest did not boot on KVM ({why})")
    finally:
        await machine.destroy()
        shutil.rmtree(folder)
    return Choice(accelerator="kvm", reason="a probe guest booted on KVM")
