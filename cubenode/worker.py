"""The node's process: a Celery worker on the node's own queue, beside the event loop that does the work."""

import asyncio
import contextlib
import logging
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import uvloop
from celery import Celery

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.errors import NodeError
from cubenode.guest import linux
from cubenode.node import Node
from cubespec.broker import celery_settings
from cubespec.messages import NUDGE_TASK, node_queue

BLOCKING_THREADS = 32

log = logging.getLogger("cubenode")


def _consume(config: NodeConfig, node: Node, loop: asyncio.AbstractEventLoop) -> None:
    app = Celery("cubenode")
    app.conf.update(celery_settings(f"redis+socket://{layout.SOCKETS / config.broker_socket}"))

    def reconcile(placements: list[tuple[str, int]]) -> None:
        for sandbox_id, _generation in placements:
            if re.fullmatch(r"[a-z0-9]+", sandbox_id):
                loop.call_soon_threadsafe(node.nudge, sandbox_id)

    app.task(name=NUDGE_TASK)(reconcile)
    # WorkController, unlike the command, leaves signals and logging to this process.
    worker = app.WorkController(
        hostname=config.name,
        queues=[node_queue(config.name)],
        pool_cls="solo",
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    try:
        worker.start()
    finally:
        log.error("The queue's consumer ended")
        os._exit(1)  # Leaves the VMs to the next worker.


async def _serve(config: NodeConfig) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(BLOCKING_THREADS))
    node = Node(config)
    running = asyncio.create_task(node.run())
    loop.add_signal_handler(signal.SIGTERM, running.cancel)
    threading.Thread(target=_consume, args=(config, node, loop), name="celery", daemon=True).start()
    with contextlib.suppress(asyncio.CancelledError):
        await running


def main() -> None:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    log.setLevel(logging.INFO)
    # An ordinary user's node has capabilities in its namespaces. QEMU must not inherit them.
    linux.clear_ambient_capabilities()
    try:
        uvloop.run(_serve(NodeConfig.model_validate_json(layout.CONFIG.read_bytes())))
    except NodeError as error:
        log.error("%s", error)
        os._exit(1)
    os._exit(0)  # The consumer's thread has nothing to finish.


if __name__ == "__main__":
    main()
