"""A connection's way to the sandbox that it is for: straight to a guest, or over TLS to that guest's node."""

import asyncio
import contextlib
import functools
import logging
import secrets
import ssl
from typing import Literal

from pydantic import ValidationError

from cubenode.config import NodeConfig
from cubenode.control_plane.control import ControlPlane, Unreachable
from cubenode.network import Network
from cubenode.network.occupants import Occupant
from cubenode.network.pipes import BROKEN, READ_BYTES, Connection, Pipe, splice
from cubenode.peers.datagrams import Flow
from cubespec import tls
from cubespec.messages import Message
from cubespec.peers import Endpoint, PeerListener, Ticket
from cubespec.streams import Kind, SocketStream, StreamError

CONNECT_SECONDS = 10
RETRY_SECONDS = 1
REFUSED, AWAY = (
    "refused",
    "away",
)  # The codes of a connection that fails. Only one that is away is tried again.

log = logging.getLogger(__name__)


class Greeting(Message):
    ticket: Ticket
    protocol: Literal["TCP", "UDP"]
    port: int


class Link:
    """Between two nodes. Messages keep datagrams apart, and let one direction end before the other."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.stream, self._writer = SocketStream(reader, writer), writer
        tls.keep_alive(writer.get_extra_info("socket"))

    async def read(self) -> bytes | None:
        kind, payload = await self.stream.receive()
        return None if kind is Kind.EVENT else payload

    async def write(self, data: bytes | None) -> None:
        await (self.stream.send_event("end") if data is None else self.stream.send(Kind.INPUT, data))

    async def finish(self) -> None:
        """Each says when it has read all, so that neither closes on data that is still on its way."""
        await self.stream.send_event("finished")
        with contextlib.suppress(StreamError):
            while await self.read() is not None:
                pass
        self._writer.close()

    def abort(self) -> None:
        if not self._writer.is_closing():
            self.stream.close()


@functools.lru_cache(maxsize=1024)
def _context(certificate: str) -> ssl.SSLContext:
    return tls.pinned_to(certificate)


class Links:
    def __init__(self, config: NodeConfig, network: Network, control: ControlPlane) -> None:
        self._config, self._network, self._control = config, network, control
        self._secret = secrets.token_urlsafe(32)
        self._is_unannounced = asyncio.Event()

    def announce(self) -> None:
        """Call this after each registration."""
        self._is_unannounced.set()

    async def serve(self) -> None:
        listener = await self._listen()
        while True:
            await self._is_unannounced.wait()
            self._is_unannounced.clear()
            try:
                await self._control.announce(listener)
            except Unreachable:
                self._is_unannounced.set()
                await asyncio.sleep(RETRY_SECONDS)

    async def _listen(self) -> PeerListener:
        config, said = self._config, ""
        identity = await asyncio.to_thread(tls.Identity.generate, config.name)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        with identity.as_file() as path:
            context.load_cert_chain(path)
        while True:
            try:
                own = await self._network.uplink.listen(config.peer_host, config.peer_port)
                break
            except StreamError as error:
                if error.code != "unavailable" and said != error.message:  # The uplink starts after the node.
                    log.warning("Cannot listen for other nodes yet: %s", said := error.message)
                await asyncio.sleep(RETRY_SECONDS if said else 0.1)
        port = own.getsockname()[1]
        self._server = await asyncio.start_server(
            self._accept,
            sock=own,
            ssl=context,
            ssl_handshake_timeout=CONNECT_SECONDS,
            backlog=1024,
            limit=READ_BYTES,
        )
        host = config.remote.gateway_host if config.remote else config.peer_host
        return PeerListener(host=host, port=port, certificate=identity.certificate, secret=self._secret)

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(*BROKEN, ValidationError):
            link = Link(reader, writer)
            greeting = Greeting.model_validate(
                await asyncio.wait_for(link.stream.receive_event(), CONNECT_SECONDS)
            )
            try:
                occupant, guest = await self._open_here(greeting)
            except StreamError as error:
                await link.stream.send_error(error)
                return
            try:
                await link.stream.send_event("opened")
                if task := occupant.relay("in", splice(link, guest)):
                    await asyncio.wait([task])
            finally:
                guest.abort()

    async def _open_here(self, greeting: Greeting) -> tuple[Occupant, Pipe]:
        ticket, placement = greeting.ticket, (greeting.ticket.sandbox, greeting.ticket.generation)
        found = (
            it for it in self._network.occupants.values() if (it.order.id, it.order.generation) == placement
        )
        if not (ticket.is_valid(self._secret) and (occupant := next(found, None)) and occupant.is_running()):
            raise StreamError(AWAY, "The sandbox is not running here, or the ticket is not valid.")
        port = ticket.target_port(greeting.protocol, greeting.port)
        if occupant.guest.policy.offline or not (port and 0 < port < 65536):
            raise StreamError(REFUSED, "That port is not open to the caller.")
        try:
            if greeting.protocol == "UDP":
                return occupant, await Flow.to(occupant.slot.address, port)
            opening = asyncio.open_connection(occupant.slot.address, port, limit=READ_BYTES)
            return occupant, Connection(*await asyncio.wait_for(opening, CONNECT_SECONDS))
        except OSError as error:
            raise StreamError(
                REFUSED if isinstance(error, ConnectionRefusedError) else AWAY, str(error)
            ) from None

    async def open(
        self, endpoint: Endpoint, protocol: Literal["TCP", "UDP"], port: int
    ) -> tuple[Occupant | None, Pipe]:
        """Also returns the sandbox, if it is on this node."""
        greeting = Greeting(ticket=endpoint.ticket, protocol=protocol, port=port)
        if endpoint.node == self._config.name:
            return await self._open_here(greeting)
        link = None
        try:
            async with asyncio.timeout(2 * CONNECT_SECONDS):
                own = await self._network.uplink.connect(endpoint.host, endpoint.port)
                pinned = _context(endpoint.certificate)
                link = Link(
                    *await asyncio.open_connection(sock=own, ssl=pinned, server_hostname="", limit=READ_BYTES)
                )
                await link.stream.send_event("connect", **greeting.model_dump(mode="json"))
                await link.stream.receive_event("opened")
                opened, link = link, None
                return None, opened
        except BROKEN as error:
            if isinstance(error, StreamError) and error.code in (REFUSED, AWAY):
                raise
            raise StreamError(
                AWAY, f"Node {endpoint.node} does not answer at {endpoint.host}:{endpoint.port}."
            ) from None
        finally:
            if link:
                link.abort()
