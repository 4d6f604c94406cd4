"""Opens streams to sandboxes through their node's gateway."""

import asyncio

from django.conf import settings

from apps.common.cleanup import when_request_ends
from apps.nodes.models import Node
from cubespec.streams import Event, SocketStream, Stream, StreamError


async def open_stream(node: Node, sandbox_id: str, generation: int, request: Event) -> Stream:
    # A node names only its own socket, so it cannot point the control plane anywhere else.
    if node.gateway != f"local:{node.name}.sock":
        raise StreamError("unavailable", f"Node {node} has no gateway that can be reached from here.")
    try:
        connection = await asyncio.open_unix_connection(settings.SOCKETS_FOLDER / f"{node.name}.sock")
    except OSError:
        raise StreamError("unavailable", f"Node {node} does not answer.") from None
    stream = SocketStream(*connection)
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
