"""The node's process."""

import asyncio
import contextlib
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import uvloop

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.errors import NodeError
from cubenode.guest import linux
from cubenode.node import Node
from cubespec import logs, memory

BLOCKING_THREADS = 32

log = logging.getLogger("cubenode")


async def _serve(config: NodeConfig) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(BLOCKING_THREADS))
    releasing = asyncio.create_task(memory.keep_releasing_unused())
    running = asyncio.create_task(Node(config).run())
    loop.add_signal_handler(signal.SIGTERM, running.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await running
    releasing.cancel()


def main() -> None:
    config = NodeConfig.model_validate_json(layout.CONFIG.read_bytes())
    handler = logging.StreamHandler()
    handler.setFormatter(logs.JsonFormatter() if config.logs_json else logging.Formatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    log.setLevel(logging.INFO)
    # An ordinary user's node has capabilities in its namespaces. QEMU must not inherit them.
    linux.clear_ambient_capabilities()
    try:
        uvloop.run(_serve(config))
    except NodeError as error:
        log.error("%s", error)
        os._exit(1)
    os._exit(0)  # libvirt's threads have nothing to finish.


if __name__ == "__main__":
    main()
