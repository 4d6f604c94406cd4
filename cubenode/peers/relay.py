"""Takes what guests send to the addresses of their projects, and passes it to a sandbox behind each."""

import asyncio
import contextlib
import hashlib
import logging
import random
import time
from collections import deque
from typing import Any, Literal

from cubenode.errors import NodeError
from cubenode.network import GATEWAY, Network
from cubenode.network.addresses import PEER_PORT
from cubenode.network.occupants import Occupant
from cubenode.network.pipes import BROKEN, READ_BYTES, Connection, Pipe, original_destination, splice
from cubenode.peers.datagrams import Flow
from cubenode.peers.directory import Directory
from cubenode.peers.gate import Attempt, Gate
from cubenode.peers.links import AWAY, REFUSED, Links
from cubespec.peers import Endpoint, Route
from cubespec.streams import StreamError

HELD_SECONDS = 60  # A guest gives an attempt up after two minutes, so it is admitted before, and waits on.
WAIT_SECONDS = 600
AWAY_SECONDS, RETRY_SECONDS = 45, 0.25  # For a node that does not answer, or has just lost the sandbox.
ADMISSION_SECONDS = 10
TRIED_AT_ONCE = 3

Protocol = Literal["TCP", "UDP"]
Reached = tuple[Occupant | None, Pipe]

log = logging.getLogger(__name__)


def _in_order(route: Route, caller: Occupant) -> list[Endpoint]:
    def rank(endpoint: Endpoint) -> bytes:
        return hashlib.sha256(f"{caller.order.id} {endpoint.ticket.sandbox}".encode()).digest()

    return sorted(route.endpoints, key=rank if route.is_sticky else lambda _: random.randbytes(8))


class Relay(asyncio.DatagramProtocol):
    def __init__(self, network: Network, directory: Directory, links: Links) -> None:
        self._network, self._directory, self._links, self._gate = network, directory, links, Gate()
        self._attempts: set[Attempt] = set()
        # Without the guest's own port, which the firewall may have changed.
        self._admitted: dict[tuple[str, str, int], deque[asyncio.Future[Connection]]] = {}
        self._flows: dict[tuple[str, int], Flow] = {}

    async def serve(self) -> None:
        where = str(GATEWAY), PEER_PORT
        self._transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, where)
        with (
            contextlib.closing(self._transport),
            contextlib.closing(
                await asyncio.start_server(self._accept, *where, backlog=1024, limit=READ_BYTES)
            ),
            self._gate.watching(self._on_attempt),
        ):
            await asyncio.Event().wait()

    async def _reach(self, caller: Occupant, protocol: Protocol, address: str, port: int) -> Reached:
        waits, began = False, (last_hope := time.monotonic())
        failure = StreamError(AWAY, "The control plane does not answer.")
        while time.monotonic() < min(began + WAIT_SECONDS, last_hope + AWAY_SECONDS):
            if route := await self._directory.route(caller, address, waits=waits):
                open_ones = [it for it in _in_order(route, caller) if it.ticket.target_port(protocol, port)]
                failure = StreamError(REFUSED, "No sandbox takes it.")
                for endpoint in open_ones[:TRIED_AT_ONCE]:
                    try:
                        return await self._links.open(endpoint, protocol, port)
                    except StreamError as error:
                        failure = error if error.code == AWAY else failure
                waits = not route.endpoints and route.may_wait(protocol, port)
                if waits:
                    last_hope = time.monotonic()
                elif failure.code == REFUSED:
                    raise failure
            await asyncio.sleep(RETRY_SECONDS)
        log.warning("Sandbox %s cannot reach %s: %s", caller.order.id, address, failure)
        raise failure

    async def _carry(self, guest: Pipe, reached: Reached) -> None:
        """It ends when either sandbox leaves."""
        callee, pipe = reached
        if not callee:
            await splice(guest, pipe)
        elif task := callee.relay("in", splice(guest, pipe)):
            await task

    def _on_attempt(self, attempt: Attempt, packet: bytes) -> None:
        if attempt in self._attempts:
            return
        caller = self._network.occupants.get(attempt.source)
        if task := caller and caller.relay("out", self._connect(caller, attempt, packet)):
            self._attempts.add(attempt)
            task.add_done_callback(lambda _: self._attempts.discard(attempt))
        else:
            self._gate.refuse(packet)

    async def _connect(self, caller: Occupant, attempt: Attempt, packet: bytes) -> None:
        reaching, guest = asyncio.create_task(self._reach(caller, "TCP", attempt.address, attempt.port)), None
        try:
            await asyncio.wait([reaching], timeout=HELD_SECONDS)
            if reaching.done() and reaching.exception():
                self._gate.refuse(packet)
                return
            with contextlib.suppress(*BROKEN):
                guest = await self._admit(attempt, packet)
                await self._carry(guest, await reaching)
        finally:
            if guest:
                guest.abort()
            if not (reaching.cancel() or reaching.cancelled() or reaching.exception()):
                reaching.result()[1].abort()

    async def _admit(self, attempt: Attempt, packet: bytes) -> Connection:
        waiting = self._admitted.setdefault(key := (attempt.source, attempt.address, attempt.port), deque())
        accepted: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()
        waiting.append(accepted)
        try:
            self._gate.admit(packet)
            return await asyncio.wait_for(accepted, ADMISSION_SECONDS)
        finally:
            waiting.remove(accepted)
            if not waiting:
                del self._admitted[key]

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, TypeError):
            key = writer.get_extra_info("peername")[0], *original_destination(writer.get_extra_info("socket"))
            if accepted := next((it for it in self._admitted.get(key, ()) if not it.done()), None):
                accepted.set_result(Connection(reader, writer))
                return
        writer.transport.abort()

    def datagram_received(self, data: bytes, sender: Any) -> None:
        if not (flow := self._flows.get(sender)):
            flow = Flow(lambda answer: self._transport.sendto(answer, sender))
            caller = self._network.occupants.get(sender[0])
            if not (task := caller and caller.relay("out", self._forward(caller, sender, flow))):
                return
            self._flows[sender] = flow
            task.add_done_callback(lambda _: self._flows.pop(sender))
        flow.datagram_received(data)

    async def _forward(self, caller: Occupant, sender: tuple[str, int], flow: Flow) -> None:
        with contextlib.suppress(*BROKEN, NodeError):
            address, port = await self._network.original_destination(sender, PEER_PORT)
            reached = await self._reach(caller, "UDP", address, port)
            try:
                await self._carry(flow, reached)
            finally:
                reached[1].abort()
