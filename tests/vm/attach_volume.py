"""Clones a VM as a node does, attaches a disk and prints what it holds."""

import os
from types import SimpleNamespace

from cubenode import layout
from cubenode.records import Record
from cubenode.sandbox import Sandbox, Services
from cubenode.vm.snapshots import Snapshots
from cubespec.messages import Order
from cubespec.sizes import SMALLEST
from tests.support import bare_node

READ_VOLUME = "until [ -b /dev/sda ]; do sleep 0.1; done; head -n 1 /dev/sda"


async def attach_and_read(host):
    async def ignore(*_):
        pass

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
    bare_node.serve(attach_and_read)
