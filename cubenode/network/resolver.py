"""The guests' name server. It applies each one's policy, and lets the uplink ask the machine's own."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, cast

import dns.exception
import dns.message
import dns.rcode
import dns.rrset
from dns.rdataclass import IN
from dns.rdatatype import AAAA, A

from cubenode.errors import NodeError
from cubenode.network.addresses import GATEWAY
from cubenode.network.guests import Guest
from cubenode.network.occupants import Occupant
from cubenode.uplink.client import Uplink
from cubespec import peers
from cubespec.streams import StreamError

PORT = 53
MAX_QUERY = 1500
MAX_OPEN = 32  # Lookups and connections, for each guest.
IDLE_SECONDS = 10
INTERNAL_TTL = 5

InternalNames = Callable[[Occupant, str], Awaitable[peers.Addresses | None]]  # None if nobody answers.


class Resolver(asyncio.DatagramProtocol):
    def __init__(
        self,
        uplink: Uplink,
        guest_at: Callable[[str], Guest],
        learn: Callable[[str, str, list[str]], Awaitable[None]],
        occupants: Mapping[str, Occupant] | None = None,
        internal: InternalNames | None = None,
    ) -> None:
        self._occupants, self._internal = {} if occupants is None else occupants, internal
        self._uplink, self._guest_at, self._learn = uplink, guest_at, learn
        self._open: Counter[str] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        where = str(GATEWAY), PORT
        self._transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, where)
        with (
            contextlib.closing(self._transport),
            contextlib.closing(await asyncio.start_server(self._serve, *where)),
        ):
            yield

    def datagram_received(self, data: bytes, sender: Any) -> None:
        async def reply() -> None:
            if answer := await self._answer(sender[0], data, over_udp=True):
                self._transport.sendto(answer, sender)

        self._tasks.add(task := asyncio.create_task(self._counted(sender[0], reply)))
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def reply() -> None:
            while True:
                async with asyncio.timeout(IDLE_SECONDS):
                    query = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
                    if not (answer := await self._answer(address, query, over_udp=False)):
                        return
                    writer.write(len(answer).to_bytes(2) + answer)
                    await writer.drain()

        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, TypeError):
            await self._counted(address := writer.get_extra_info("peername")[0], reply)

    async def _counted(self, address: str, work: Callable[[], Awaitable[None]]) -> None:
        if self._open[address] < MAX_OPEN:
            self._open[address] += 1
            try:
                await work()
            finally:
                self._open -= Counter([address])

    async def _answer(self, address: str, wire: bytes, *, over_udp: bool) -> bytes:
        try:
            query = dns.message.from_wire(wire[:MAX_QUERY])
            answer = dns.message.make_response(query, recursion_available=True)
            try:
                await self._fill(answer, address)
            except (StreamError, NodeError, dns.exception.DNSException):
                answer.answer = []
                answer.set_rcode(dns.rcode.SERVFAIL)
            return answer.to_wire(
                max_size=max(512, query.payload) if over_udp else 65535, prefer_truncation=True
            )
        except (dns.exception.DNSException, ValueError):
            return b""

    async def _fill(self, answer: dns.message.Message, address: str) -> None:
        """Only the name and the type go out, so nothing else can ride along with an allowed lookup."""
        (question,), policy = answer.question, self._guest_at(address).policy
        name = question.name.to_text(omit_final_dot=True).lower()
        occupant = self._occupants.get(address)
        if question.rdclass != IN or answer.opcode():
            answer.set_rcode(dns.rcode.REFUSED)
        elif occupant and not policy.offline and await self._fill_internal(answer, occupant, name):
            return
        elif not policy.may_look_up(name):
            answer.set_rcode(dns.rcode.REFUSED)
            if occupant:
                occupant.note(name, is_refused=True)
        elif question.rdtype != AAAA:  # Guests have no IPv6, and would only try it first.
            found = dns.message.from_wire(await self._uplink.look_up(name, question.rdtype))
            answer.set_rcode(found.rcode())
            answer.answer, answer.authority = found.answer, found.authority
            addresses = [it.address for records in found.answer if records.rdtype == A for it in records]
            if occupant:
                occupant.learn_name(name, addresses)
            if policy.allows_name(name):
                await self._learn(address, name, cast(list[str], addresses))

    async def _fill_internal(self, answer: dns.message.Message, occupant: Occupant, name: str) -> bool:
        """Returns whether the name is one of its project's, or could be no other."""
        if not (self._internal and peers.may_be_internal(name, occupant.order.spec.project)):
            return False
        found, (question,) = await self._internal(occupant, name[:253]), answer.question
        if found and found.exists:
            if found.addresses and question.rdtype == A:
                texts = list(map(str, found.addresses))
                answer.answer = [dns.rrset.from_text_list(question.name, INTERNAL_TTL, IN, A, texts)]
        elif name.endswith(f".{peers.DOMAIN}"):
            answer.set_rcode(dns.rcode.NXDOMAIN if found else dns.rcode.SERVFAIL)
        else:
            return False
        return True
