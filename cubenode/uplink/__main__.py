"""`python -m cubenode.uplink relay|kernel NODE_PID SOCKET [HOST…]`. Guests are kept from those hosts too."""

import asyncio
import contextlib
import signal
import socket
import sys
from pathlib import Path

import dns.asyncresolver
import dns.exception
import dns.resolver
import psutil
from dns.rdatatype import RdataType

from cubenode.errors import NodeError
from cubenode.uplink.ports import Port, Way
from cubenode.uplink.relay import Relay
from cubespec.streams import Event, SocketStream, StreamError

LOOKUP_SECONDS = 8
CONNECT_SECONDS = 5
REFRESH_SECONDS = 30


class Server:
    def __init__(self, way: Way) -> None:
        self._way = way
        self._open: set[Port] = set()
        self._protected: dict[str, set[str]] = {}

    async def protect(self, hosts: list[str]) -> None:
        """One that cannot be looked up keeps the addresses that it had."""
        for host in hosts:
            with contextlib.suppress(OSError):
                found = await asyncio.get_running_loop().getaddrinfo(host, None, family=socket.AF_INET)
                self._protected[host] = {str(it[4][0]) for it in found}

    async def keep_protecting(self, hosts: list[str]) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self.protect(hosts)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stream = SocketStream(reader, writer)
        with contextlib.closing(writer), contextlib.suppress(StreamError):
            request = await stream.receive_event("sync", "look_up", "connect", "listen")
            try:
                if request["event"] in ("connect", "listen"):
                    with await _open_socket(request) as opened, writer.get_extra_info("socket").dup() as own:
                        socket.send_fds(own, [b"\0"], [opened.fileno()])
                    return
                answer = self._sync(request) if request["event"] == "sync" else await _look_up(request)
            except (dns.exception.DNSException, NodeError, OSError) as error:
                await stream.send_error(StreamError("failed", str(error)))
            else:
                await stream.send_event("done", **answer)

    def _sync(self, request: Event) -> Event:
        wanted = {Port(*(it[name] for name in Port._fields)) for it in request["forwards"]}
        for port in self._open - wanted:
            self._open.remove(port)
            self._way.close(port)
        problems = {}
        for port in wanted - self._open:
            try:
                self._way.open(port)
                self._open.add(port)
            except OSError as error:
                problems[port.relay_port] = error.strerror or str(error)
        cards = psutil.net_if_addrs().values()
        own = {it.address for card in cards for it in card if it.family == socket.AF_INET}
        addresses = sorted(own.union(*self._protected.values()))
        return {"addresses": addresses, "problems": problems}


async def _open_socket(request: Event) -> socket.socket:
    """One in the machine's own network, for connections between nodes. The worker gets its descriptor."""
    host, port = request["host"], request["port"]
    if request["event"] == "listen":
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), CONNECT_SECONDS)
    with contextlib.closing(writer):
        opened: socket.socket = writer.get_extra_info("socket").dup()
        return opened


async def _look_up(request: Event) -> Event:
    """The machine's settings are read each time, since a laptop's change as it moves."""
    try:
        found = await dns.asyncresolver.Resolver().resolve(
            f"{request['name']}.",
            RdataType.make(request["type"]),
            raise_on_no_answer=False,
            lifetime=LOOKUP_SECONDS,
        )
        response = found.response
    except dns.resolver.NXDOMAIN as missing:
        response = next(iter(missing.kwargs["responses"].values()))
    return {"answer": response.to_wire(max_size=65535).hex()}


async def _run(way: Way, path: Path, hosts: list[str]) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await (server := Server(way)).protect(hosts)
    refreshing = asyncio.create_task(server.keep_protecting(hosts))
    await asyncio.start_unix_server(server.serve, path, backlog=1024)
    while way.is_up and not stop.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 0.5)
    refreshing.cancel()


def main() -> None:
    kind, node_pid, path = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    way: Way = Relay(node_pid, path.with_suffix(".api"))
    if kind == "kernel":
        from cubenode.uplink.kernel import Kernel  # pyroute2 is large, and a relay has no use for it.

        way = Kernel(node_pid, str(path))
    try:
        with way.running():
            asyncio.run(_run(way, path, sys.argv[4:]))
    except NodeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
