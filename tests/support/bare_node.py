"""A node's parts with no worker around them, in new namespaces, for what the API does not reach."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from cubenode import enclosure, node
from cubenode.config import NodeConfig
from cubenode.network import Network
from cubenode.vm.hypervisor import Hypervisor
from cubenode.vm.machine import Host
from tests.support.cluster import CHECKOUT


def run_module(module, cluster, state_folder, *arguments):
    """Run a module that calls `serve`, with the images and accelerator of the cluster's first node."""
    config, accelerator = (
        cluster.home / "nodes/node-1/config.json",
        cluster.call("GET", "nodes/node-1/")["accelerator"],
    )
    command = [
        *enclosure.unshare(),
        sys.executable,
        "-m",
        module,
        config,
        state_folder,
        accelerator,
        *arguments,
    ]
    result = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    return result.stdout


def serve(work):
    config_file, state_folder, accelerator, *arguments = sys.argv[1:]
    config = NodeConfig.model_validate_json(Path(config_file).read_bytes())
    enclosure.furnish(config.model_copy(update={"state": Path(state_folder)}))
    if child := os.fork():
        while (ended := os.wait())[0] != child:  # As process 1, it must reap QEMU, or libvirt waits for that.
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))

    async def main():
        node.prepare_folders(config)
        host = Host(Hypervisor(config), Network(config), node.platform(config, accelerator))
        await host.network.prepare({})
        await work(host, *arguments)

    asyncio.run(main())
