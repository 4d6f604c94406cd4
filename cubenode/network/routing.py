"""Connects VMs, and keeps the firewall and the uplink as their sandboxes ask."""

import asyncio
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from pyroute2 import NetlinkError

from cubenode import layout
from cubenode.config import NodeConfig
from cubenode.errors import NodeError
from cubenode.guest import linux
from cubenode.host import programs
from cubenode.network import rules
from cubenode.network.addresses import SLOTS, TAP_PREFIX, Slot
from cubenode.network.guests import Forward, Guest
from cubenode.network.occupants import Occupant
from cubenode.network.resolver import InternalNames, Resolver
from cubenode.network.taps import Taps
from cubenode.threads import finish
from cubenode.uplink.client import Uplink
from cubespec.placement import HostPort
from cubespec.placement.ports import ANY_ADDRESS
from cubespec.streams import StreamError

RELAY_PORTS = range(1024, 20000)
SYNC_SECONDS = 2
DEVICES = Path("/proc/net/dev")

log = logging.getLogger(__name__)


def _run_nft(script: str) -> str:
    if os.geteuid() != 0:  # Only this thread passes the capability on, and it starts nothing but nft.
        linux.raise_ambient_capability(linux.CAP_NET_ADMIN)
    return programs.run("nft", "-f", "-", stdin=script)


class Network:
    def __init__(self, config: NodeConfig) -> None:
        self._config = config
        # pyroute2's blocking calls need a thread with no event loop, and keep a socket for each thread.
        self._thread = ThreadPoolExecutor(1, "netlink")
        self._taps = self._thread.submit(Taps).result()
        self.uplink = Uplink(layout.SOCKETS / config.uplink_socket)
        self._taken: set[Slot] = set()
        # Numbers go round, so that a new guest never meets the connections of an old one.
        self._numbers, self._relay_ports = itertools.cycle(SLOTS), itertools.cycle(RELAY_PORTS)
        self._guests: dict[Slot, Guest] = {}  # Those with rules of their own.
        self._on_change: dict[Slot, Callable[[], None]] = {}
        self._protected: list[IPv4Address] | None = None
        self._syncing = asyncio.Lock()
        self.occupants: dict[str, Occupant] = {}  # By their address.
        self._departed: dict[str, Occupant] = {}  # Until their last contacts have been read.
        self._packets: dict[str, str] = {}

    async def _apply(self, script: str) -> None:
        await finish(_run_nft, script, executor=self._thread)

    async def prepare(self, in_use: dict[Slot, Guest]) -> None:
        """Install the rules, and remove the taps that no VM uses."""
        self._taken, self._protected = set(in_use), None
        self._guests = {slot: guest for slot, guest in in_use.items() if guest.needs_rules}
        own = "".join(rules.for_guest(*it) for it in self._guests.items()) + rules.ports(self._guests)
        await self._apply(rules.whole_table(self._config.opened_ranges) + own)
        await finish(self._taps.prepare, {slot.tap for slot in in_use}, executor=self._thread)

    async def serve(self, internal: InternalNames | None = None) -> None:
        """Answer lookups, and follow the uplink, which may restart or get other addresses."""
        async with Resolver(self.uplink, self._guest_at, self._learn, self.occupants, internal).listening():
            while True:
                try:
                    await self._sync()
                except (StreamError, NodeError) as error:
                    log.log(
                        logging.DEBUG if self._protected is None else logging.WARNING, "No uplink: %s", error
                    )
                await asyncio.sleep(0.1 if self._protected is None else SYNC_SECONDS)

    async def _sync(self) -> dict[str, str]:
        async with self._syncing:
            forwards = [it.model_dump() for guest in self._guests.values() for it in guest.forwards]
            addresses, problems = await self.uplink.sync(forwards)
            # An operator opens one of the host's own only by naming exactly that.
            protected = [it for it in addresses if IPv4Network(it) not in self._config.opened_ranges]
            if protected != self._protected:
                await self._apply(rules.protect(protected))
                self._protected = protected
            return problems

    def reserve(self) -> Slot:
        slot = next(slot for number in self._numbers if (slot := Slot(number)) not in self._taken)
        self._taken.add(slot)
        return slot

    def forwards_for(self, ports: Sequence[HostPort]) -> list[Forward]:
        own, forwards = self._config.address, []
        used = {it.relay_port for guest in self._guests.values() for it in guest.forwards}
        for port in ports:
            if port.protocol == "SCTP" or ":" in port.host_ip:
                raise NodeError(f"The host port {port} cannot be forwarded: only TCP and UDP over IPv4 can.")
            if own != ANY_ADDRESS and port.host_ip not in (ANY_ADDRESS, own):
                raise NodeError(f"The host port {port} cannot be forwarded: this node offers ports on {own}.")
            forwards.append(
                Forward(
                    protocol=port.protocol.lower(),
                    address=own if port.host_ip == ANY_ADDRESS else port.host_ip,
                    port=port.host_port,
                    relay_port=next(it for it in self._relay_ports if it not in used),
                    guest_port=port.container_port,
                )
            )
        return forwards

    def watch(self, slot: Slot, on_change: Callable[[], None]) -> None:
        self._on_change[slot] = on_change

    async def govern(self, slot: Slot, guest: Guest) -> None:
        """Put a guest's rules in force. Call it before its VM is connected, and after each change."""
        if not guest.needs_rules and slot not in self._guests:
            return
        self._guests[slot] = guest
        await self._apply(rules.for_guest(slot, guest) + rules.ports(self._guests))
        if occupant := self.occupants.get(slot.address):
            occupant.cut(only_forbidden=True)
        try:
            problems = await self._sync() if guest.forwards else {}
        except StreamError as error:
            raise NodeError(f"Its host ports cannot be forwarded: {error}") from None
        for it in guest.forwards:
            if problem := problems.get(str(it.relay_port)):
                raise NodeError(f"Cannot take the host port {it.address}:{it.port}/{it.protocol}: {problem}")

    def may_reach(self, guest: Guest, address: str, name: str = "") -> bool:
        """What the firewall would say, for a connection that the node makes in a guest's place."""
        policy, target = guest.policy, IPv4Address(address)

        def among(ranges: Iterable[IPv4Network]) -> bool:
            return any(target in it for it in ranges)

        is_named = any(map(policy.allows_name, filter(None, [name, guest.learned.get(address)])))
        if policy.offline or (among(policy.denied) and not (is_named or among(policy.allowed))):
            return False
        if self._protected is None or target in self._protected or target.is_loopback:
            return False
        return not among(map(IPv4Network, rules.PRIVATE.split())) or among(self._config.opened_ranges)

    async def read_contacts(self) -> list[Occupant]:
        """Tell the occupants, also those that have just left, what the firewall saw of them."""
        everyone, self._departed = self._departed | self.occupants, {}
        rows = (line.replace(":", " ").split() for line in DEVICES.read_text().splitlines())
        before, self._packets = self._packets, {it[0]: it[2] for it in rows if it[0].startswith(TAP_PREFIX)}
        if everyone and (before != self._packets or len(everyone) > len(self.occupants)):
            for is_refused in (False, True):
                listing = await finish(_run_nft, rules.contacts(refused=is_refused), executor=self._thread)
                for source, destination in re.findall(r"([0-9.]{7,}) \. ([0-9.]{7,})", listing):
                    if occupant := everyone.get(source):
                        occupant.note(destination, is_refused=is_refused)
        return list(everyone.values())

    async def original_destination(self, sender: tuple[str, int], port: int) -> tuple[str, int]:
        try:
            return await finish(self._taps.original_destination, sender, port, executor=self._thread)
        except NetlinkError as error:
            raise NodeError(f"A datagram's destination is not known: {error}") from error

    def _guest_at(self, address: str) -> Guest:
        return self._guests.get(Slot.at(address)) or Guest()

    async def _learn(self, address: str, name: str, answers: list[str]) -> None:
        if guest := self._guests.get(slot := Slot.at(address)):
            if guest.learn(name, answers):
                if on_change := self._on_change.get(slot):
                    on_change()
                await self._apply(rules.for_guest(slot, guest))
            else:  # The same answer to another lookup may still be on its way into the rules.
                await finish(lambda: None, executor=self._thread)

    async def connect(self, slot: Slot) -> None:
        try:
            await finish(self._taps.add, slot, executor=self._thread)
        except NetlinkError as error:
            raise NodeError(f"Cannot make the network device {slot.tap}: {error}") from error

    async def release(self, slot: Slot) -> None:
        if occupant := self.occupants.pop(slot.address, None):
            occupant.cut()
            self._departed[slot.address] = occupant
        try:
            await finish(self._taps.remove, slot.tap, executor=self._thread)
        except NetlinkError as error:
            raise NodeError(f"Cannot remove the network device {slot.tap}: {error}") from error
        self._on_change.pop(slot, None)
        if guest := self._guests.pop(slot, None):
            # Adding first makes the removal hold also where the rules never came into force.
            await self._apply(
                rules.for_guest(slot, Guest()) + rules.without_guest(slot) + rules.ports(self._guests)
            )
            if guest.forwards:
                await asyncio.gather(self._sync(), return_exceptions=True)  # Or else the next round does it.
        self._taken.discard(slot)
