"""The web process. Its arguments are the descriptors of listening sockets, `nodes=FD` that for nodes."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Iterator
from typing import Any

import uvicorn
from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from cubeweb.asgi import application

# isort: split
from apps.common import callers, scratch
from apps.common.database import in_pool
from apps.nodes.joining import cluster_identity
from apps.sandboxes.for_nodes import partial_uploads
from cubespec import memory
from cubespec.tls import Identity


def configuration(served: Any = application, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        served,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=settings.MAX_BODY_BYTES,
        ws_ping_timeout=None,  # A client whose own reader is slow, as with `| less`, answers pings late.
        ws_per_message_deflate=False,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=1,
        **more,
    )


async def nodes_only(scope: Scope, receive: Receive, send: Send) -> None:
    """Nodes reach it by any address, and it offers them nothing else."""
    if scope["type"] == "http" and scope["path"].startswith("/node/"):
        headers = [(name, b"localhost" if name == b"host" else value) for name, value in scope["headers"]]
        await application({**scope, "headers": headers}, receive, send)
    else:
        await PlainTextResponse("This port is for CubeWeb's nodes.", 404)(scope, receive, send)


class Web(uvicorn.Server):
    """Also serves nodes, over TLS with the cluster's own certificate."""

    def __init__(self, for_nodes: list[socket.socket]) -> None:
        super().__init__(configuration())
        self._for_nodes = for_nodes
        self._identity = cluster_identity()
        with self._identity.as_file() as path:
            self._secure = uvicorn.Server(configuration(nodes_only, ssl_certfile=path, proxy_headers=False))
            self._secure.config.load()
        connection.close()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        secure = self._secure
        secure.server_state, secure.lifespan = self.server_state, self.lifespan
        await secure.startup(self._for_nodes)
        self.servers += secure.servers
        self._upkeep = asyncio.create_task(self._keep_up())
        self._releasing = asyncio.create_task(memory.keep_releasing_unused())

    async def _keep_up(self) -> None:
        """The work that each web process has to do for itself."""
        while True:
            await asyncio.sleep(settings.HEARTBEAT_INTERVAL.total_seconds())
            with contextlib.suppress(DatabaseError, InterfaceError, OSError):  # The next turn tries again.
                self._present(await in_pool(callers.HEALTH, cluster_identity))
                await in_pool(callers.STORE, partial_uploads.prune_unwanted)

    def _present(self, identity: Identity) -> None:
        if identity != self._identity and (context := self._secure.config.ssl):
            with identity.as_file() as path:
                context.load_cert_chain(path)
            self._identity = identity


@contextlib.contextmanager
def own_uploads_folder() -> Iterator[None]:
    with scratch.folder("web-") as own:
        settings.FILE_UPLOAD_TEMP_DIR = str(own)
        yield


def main() -> None:
    listeners: dict[str, list[socket.socket]] = {"": [], "nodes": []}
    for purpose, _, descriptor in (it.rpartition("=") for it in sys.argv[1:]):
        listeners[purpose].append(socket.socket(fileno=int(descriptor)))
    with own_uploads_folder():
        Web(listeners["nodes"]).run(listeners[""])


if __name__ == "__main__":
    main()
