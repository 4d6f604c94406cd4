"""Run inside new namespaces: clones a VM as a node does, attaches a disk and prints what it holds."""

import asyncio
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from cubenode import enclosure, layout, node
from cubenode.config import NodeConfig
from cubenode.network import Network
from cubenode.records import Record
from cubenode.sandbox import Sandbox, Services
from cubenode.vm.hypervisor import Hypervisor
from cubenode.vm.machine import Host
from cubenode.vm.snapshots import Snapshots
from cubespec.messages import Order
from cubespec.sizes import SMALLEST

READ_VOLUME = "until [ -b /dev/sda ]; do sleep 0.1; done; head -n 1 /dev/sda"


async def main(config, accelerator):
    async def ignore(*_):
        pass

    node.prepare_folders(config)
    host = Host(Hypervisor(), Network(), node.platform(config, accelerator))
    await host.network.prepare(set())
    limits = SMALLEST | {"cpu": 1000, "memory": 256 << 20}
    spec = {
        "name": "box",
        "command": [],
        "env": {},
        "user": "root",
        "workdir": "",
        "requests": {},
        "limits": limits,
    }
    spec["template"] = {"name": "base", "image": "base", "limits": limits}
    order = Order(id="box", generation=1, goal="start", spec=spec)
    sandbox = Sandbox(
        Record(order=order), Services(host, Snapshots(host, lambda: None), SimpleNamespace(report=ignore))
    )
    sandbox.start()
    channel = await sandbox.channel()

    volume = layout.SCRATCH / "volume"
    volume.write_bytes(b"written on the host\n".ljust(1 << 20, b"\0"))
    await sandbox.machine.attach_volume(volume, 0, "volume-0")
    stream = await channel.open({"event": "exec", "command": ["sh", "-c", READ_VOLUME], "timeout": 100})
    await stream.receive_event("started")
    os.write(1, (await stream.receive())[1])
    await sandbox.remove()


if __name__ == "__main__":
    config = NodeConfig.model_validate_json(Path(sys.argv[1]).read_bytes()).model_copy(
        update={"state": Path(sys.argv[2])}
    )
    enclosure.furnish(config)
    if child := os.fork():
        while os.wait()[0] != child:  # As process 1, it must reap QEMU, or libvirt waits for that.
            pass
    else:
        asyncio.run(main(config, sys.argv[3]))
