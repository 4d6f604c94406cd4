"""Opens streams to sandboxes through their node's gateway."""

import asyncio
import functools
import socket
import ssl
import struct

from django.conf import settings

from apps.common.cleanup import when_request_ends
from apps.common.database import in_database
from apps.nodes.joining import cluster_identity
from apps.nodes.models import Node
from cubespec import tls
from cubespec.streams import Event, SocketStream, Stream, StreamError

CONNECT_SECONDS = 10
RESET_ON_CLOSE = struct.pack("ii", 1, 0)

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@functools.lru_cache(maxsize=4096)
def _context_between(certificate: str, own_certificate: str, own_key: str) -> ssl.SSLContext:
    return tls.pinned_to(certificate, tls.Identity(certificate=own_certificate, key=own_key))


def _context(certificate: str) -> ssl.SSLContext:
    """The cluster's own is read each time, since it can be replaced."""
    own = cluster_identity()
    return _context_between(certificate, own.certificate, own.key)


async def _connect(node: Node) -> Connection:
    """A node names only its own socket, or a place where it must prove that it holds its key."""
    kind, _, place = node.gateway.partition(":")
    if not node.certificate and (kind, place) == ("local", f"{node.name}.sock"):
        return await asyncio.open_unix_connection(settings.SOCKETS_FOLDER / place)
    host, _, port = place.rpartition(":")
    if not (node.certificate and kind == "tls" and port.isdecimal() and 0 < int(port) < 65536):
        raise StreamError("unavailable", f"Node {node} has no gateway that can be reached from here.")
    context = await in_database(_context, node.certificate)
    reader, writer = await asyncio.wait_for(
        asyncio.open_connection(host, int(port), ssl=context), CONNECT_SECONDS
    )
    tls.keep_alive(own := writer.get_extra_info("socket"))
    # An orderly close would queue behind input that the node is not reading, and it would never hear of it.
    own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    return reader, writer


async def open_stream(node: Node, sandbox_id: str, generation: int, request: Event) -> Stream:
    try:
        stream = SocketStream(*await _connect(node))
    except (OSError, ValueError):
        where = f" at {node.gateway.removeprefix('tls:')}" if node.certificate else ""
        raise StreamError("unavailable", f"Node {node} does not answer{where}.") from None
    when_request_ends(stream.close)
    try:
        await stream.send_event(
            "connect", secret=node.gateway_secret, sandbox=sandbox_id, generation=generation
        )
        await stream.send_event(request["event"], **request)
    except BaseException:
        stream.close()
        raise
    return stream
