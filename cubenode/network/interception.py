"""Sets the headers of network rules in guests' HTTPS requests.

The firewall sends here whatever a guest with rules opens to one of their ports. A connection whose TLS
greeting names no rule's host is passed on unread. For the others the node looks the host up itself and checks
its certificate, so that the address which the guest chose has no say in where a key goes.
"""

import asyncio
import contextlib
import functools
import logging
import socket
import ssl
from collections.abc import Callable
from http import HTTPStatus

import dns.message
import h11
from dns.rdatatype import A

from cubenode.network.addresses import GATEWAY, INTERCEPTION_PORT, UPLINK
from cubenode.network.occupants import Occupant
from cubenode.network.pipes import BROKEN, READ_BYTES, Connection, original_destination, pump, splice
from cubenode.network.routing import Network
from cubespec.network import matches_host
from cubespec.racing import race
from cubespec.values import Injection

GREETING_SECONDS, CONNECT_SECONDS, VALUES_SECONDS = 30, 15, 30
SILENT_SECONDS = 10  # A client that says nothing for this long may be waiting for its server to speak.
LARGEST_GREETING = 32 << 10
HANDSHAKE = b"\x16"

log = logging.getLogger(__name__)


class Refused(Exception):
    """The guest gets this as the answer to its request."""

    def __init__(self, status: HTTPStatus, why: str) -> None:
        super().__init__(why)
        body = f"CubeWeb's network rule: {why}\n".encode()
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\nConnection: close\r\n"
        self.answer = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


@functools.cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


def server_name_in(greeting: bytes) -> str | None:
    """The host that a TLS greeting names, if any. None if it has not arrived whole."""
    names, incoming = [""], ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _, name, __: names.append(name or "")
    incoming.write(greeting)
    try:
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    except ssl.SSLWantReadError:
        return names[-1].lower() if len(names) > 1 else None
    except ssl.SSLError:  # It always fails, having no certificate.
        pass
    return names[-1].lower()


async def _peek_at_name(own: socket.socket) -> str:
    """The greeting stays unread, for whoever takes the connection."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(own.fileno(), readable.set)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SILENT_SECONDS):
                while True:
                    await readable.wait()
                    greeting = own.recv(LARGEST_GREETING, socket.MSG_PEEK)
                    if not greeting.startswith(HANDSHAKE) or own.getsockopt(
                        socket.SOL_SOCKET, socket.SO_RCVLOWAT
                    ) > len(greeting):
                        break
                    if (name := server_name_in(greeting)) is not None:
                        return name
                    own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, len(greeting) + 1)
                    readable.clear()
        return ""
    finally:
        loop.remove_reader(own.fileno())
        own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)


def _injection_for(occupant: Occupant, name: str, port: int) -> Injection | None:
    """A rule that names the host itself wins over one with `*`."""
    fitting = (it for it in occupant.injections if it.port == port and matches_host(it.host, name))
    return min(fitting, key=lambda it: it.host != name, default=None)


def rewritten(request: h11.Request, name: str, port: int, injection: Injection | None) -> h11.Request:
    given = dict(request.headers)
    hosts = (name.encode(), f"{name}:{port}".encode())
    if given.get(b"host", b"").lower() not in hosts or not request.target.startswith(b"/"):
        raise Refused(HTTPStatus.MISDIRECTED_REQUEST, f"This connection is only for {name}.")
    if request.method.upper() in (b"TRACE", b"TRACK", b"CONNECT"):  # The first two echo the headers.
        raise Refused(HTTPStatus.METHOD_NOT_ALLOWED, f"{request.method.decode()} is not passed on.")
    if b"content-length" in given and b"transfer-encoding" in given:
        raise Refused(HTTPStatus.BAD_REQUEST, "A request may state its length in one way only.")
    if injection and injection.problem:
        raise Refused(HTTPStatus.BAD_GATEWAY, injection.problem)
    added = [(key.encode(), it.encode()) for key, it in (injection.headers if injection else {}).items()]
    dropped = {key.lower() for key, _ in added} | (set() if _is_websocket(request) else {b"upgrade"})
    kept = [(key, it) for key, it in request.headers.raw_items() if key.lower() not in dropped]
    return h11.Request(method=request.method, target=request.target, headers=[*kept, *added])


def _is_websocket(request: h11.Request) -> bool:
    return dict(request.headers).get(b"upgrade", b"").lower() == b"websocket"


async def _pass_requests(
    guest: Connection, server: Connection, rewrite: Callable[[h11.Request], h11.Request]
) -> None:
    """Only requests are parsed. Answers need no change, and so go back as they come."""
    unread = b""
    while True:
        incoming, outgoing = h11.Connection(h11.SERVER, 64 << 10), h11.Connection(h11.CLIENT)
        if unread:
            incoming.receive_data(unread)
        is_upgrade = False
        while outgoing.our_state in (h11.IDLE, h11.SEND_BODY):
            if (event := incoming.next_event()) is h11.NEED_DATA:
                incoming.receive_data(await guest.read() or b"")
                continue
            if isinstance(event, h11.Request):
                is_upgrade, event = _is_websocket(event), rewrite(event)
            elif not isinstance(event, h11.Data | h11.EndOfMessage):
                return None
            await server.write(outgoing.send(event) or b"")
        unread = incoming.trailing_data[0]
        if is_upgrade:  # No header is set from here on, also if the server declines.
            await server.write(unread)
            return await pump(guest, server)


class Interception:
    def __init__(self, network: Network) -> None:
        self._network = network

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        with socket.create_server((str(GATEWAY), INTERCEPTION_PORT), backlog=1024) as listener:
            listener.setblocking(False)
            while True:
                try:
                    own, (address, _) = await loop.sock_accept(listener)
                except OSError as error:
                    log.warning("Cannot take a guest's connection: %s", error)
                    await asyncio.sleep(1)
                    continue
                occupant = self._network.occupants.get(address)
                if task := occupant and occupant.relay("out", self._take(occupant, own)):
                    task.add_done_callback(lambda _, own=own: own.close())  # type: ignore[misc]
                else:
                    own.close()

    async def _take(self, occupant: Occupant, own: socket.socket) -> None:
        with contextlib.suppress(*BROKEN):
            (address, port), name = original_destination(own), await _peek_at_name(own)
            if any(it.port == port and matches_host(it.host, name) for it in occupant.guest.policy.rules):
                await asyncio.wait_for(occupant.has_values.wait(), VALUES_SECONDS)
            is_intercepted = _injection_for(occupant, name, port)
            tls = (
                {"ssl": occupant.context, "ssl_handshake_timeout": GREETING_SECONDS} if is_intercepted else {}
            )
            guest = await Connection.over(socket.socket(fileno=own.detach()), **tls)
            try:
                if is_intercepted:
                    await self._intercept(occupant, guest, name, port)
                else:
                    await splice(guest, await self._connect(occupant, [address], port))
            finally:
                guest.abort()

    async def _connect(
        self, occupant: Occupant, addresses: list[str], port: int, name: str = ""
    ) -> Connection:
        """With a name, over TLS, to a server that proves that it has this name."""
        may_reach = functools.partial(self._network.may_reach, occupant.guest, name=name)
        allowed = list(filter(may_reach, addresses))
        occupant.note(name or addresses[0], is_refused=not allowed)
        failure: OSError = PermissionError("the sandbox's policy, or its node's, does not allow it")
        for address in allowed[:3]:
            with socket.socket() as own:
                own.setblocking(False)
                own.setsockopt(
                    socket.SOL_SOCKET, socket.SO_BINDTODEVICE, UPLINK.encode()
                )  # Never to a guest.
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        await asyncio.get_running_loop().sock_connect(own, (address, port))
                        ends = await asyncio.open_connection(
                            sock=socket.socket(fileno=own.detach()),
                            ssl=_trust() if name else None,
                            server_hostname=name or None,
                            limit=READ_BYTES,
                        )
                except OSError as error:
                    failure = error
                    continue
            task = asyncio.current_task()
            assert task
            occupant.permissions[task] = functools.partial(may_reach, address)
            return Connection(*ends)
        raise failure

    async def _reach(self, occupant: Occupant, name: str, port: int) -> Connection:
        try:
            if not occupant.guest.policy.may_look_up(name):
                occupant.note(name, is_refused=True)
                raise PermissionError("the sandbox's policy does not allow it")
            found = dns.message.from_wire(await self._network.uplink.look_up(name, A))
            if not (addresses := [it.address for rows in found.answer if rows.rdtype == A for it in rows]):
                raise ConnectionError("it has no address")
            return await self._connect(occupant, addresses, port, name)
        except BROKEN as error:
            status = HTTPStatus.FORBIDDEN if isinstance(error, PermissionError) else HTTPStatus.BAD_GATEWAY
            raise Refused(status, f"Cannot reach {name}: {str(error) or 'it does not answer'}") from None

    async def _intercept(self, occupant: Occupant, guest: Connection, name: str, port: int) -> None:
        def rewrite(request: h11.Request) -> h11.Request:
            return rewritten(request, name, port, _injection_for(occupant, name, port))

        async def requests(server: Connection) -> None:
            try:
                await _pass_requests(guest, server, rewrite)
            except h11.ProtocolError:  # Its message might quote a header.
                raise Refused(HTTPStatus.BAD_REQUEST, "Only HTTP/1.1 is passed on.") from None
            except BROKEN:
                if not server.writer.is_closing():
                    raise
                await asyncio.Event().wait()  # A server may answer and close before it has read a body.

        async def answers(server: Connection) -> None:
            while data := await server.read():
                await guest.write(data)

        try:
            server = await self._reach(occupant, name, port)
            try:
                await race(requests(server), answers(server))
            finally:
                server.abort()
        except Refused as refusal:
            await guest.write(refusal.answer)
            await asyncio.wait_for(_until_it_hangs_up(guest), GREETING_SECONDS)
        await guest.finish()


async def _until_it_hangs_up(guest: Connection) -> None:
    """Closing with its request unread would reset the connection, and it would not see why."""
    while await guest.read():
        pass
