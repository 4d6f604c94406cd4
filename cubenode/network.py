"""A routed tap for each VM, in the node's own network namespace."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from cubenode import programs
from cubenode.errors import NodeError
from cubenode.guest import linux
from cubenode.threads import finish
from cubespec.requests import MAX_MOUNTS

GUESTS = IPv4Network("10.210.0.0/16")
GATEWAY = GUESTS[1]
READER = GUESTS[-2]  # The node's second address, to which a volume's server allows only reading.
VOLUME_PORTS = range(20490, 20490 + MAX_MOUNTS)
GATEWAY_MAC = "02:cb:00:00:00:01"  # The same on every tap, so a guest that moves still knows it.
TAP_PREFIX = "cw"
SLOTS = range(2, GUESTS.num_addresses - 2)
RT_SCOPE_LINK = 253

# Replaces the table in one transaction, so there is no moment without it.
RULES = f"""
table inet cubeweb
delete table inet cubeweb
table inet cubeweb {{
    chain input {{
        type filter hook input priority filter
        iifname "{TAP_PREFIX}*" ct state established accept
        iifname "{TAP_PREFIX}*" ip daddr {GATEWAY} tcp dport {VOLUME_PORTS[0]}-{VOLUME_PORTS[-1]} accept
        iifname "{TAP_PREFIX}*" counter drop
    }}
    chain forward {{
        type filter hook forward priority filter
        iifname "{TAP_PREFIX}*" counter drop
        oifname "{TAP_PREFIX}*" counter drop
    }}
}}
"""


def _install_rules() -> None:
    if os.geteuid() != 0:  # Only this thread passes the capability on, and it starts nothing but nft.
        linux.raise_ambient_capability(linux.CAP_NET_ADMIN)
    programs.run("nft", "-f", "-", stdin=RULES)


@dataclass(frozen=True)
class Slot:
    """A VM's number on its node, which gives it its tap, addresses and user."""

    number: int

    @property
    def tap(self) -> str:
        return f"{TAP_PREFIX}{self.number}"

    @property
    def address(self) -> str:
        return str(GUESTS[self.number])

    @property
    def mac(self) -> str:
        return "02:cb:" + GUESTS[self.number].packed.hex(":")

    def for_guest(self) -> dict[str, str]:
        return {
            "mac": self.mac,
            "address": self.address,
            "netmask": str(GUESTS.netmask),
            "gateway": str(GATEWAY),
        }


class Network:
    def __init__(self) -> None:
        # pyroute2's blocking calls need a thread with no event loop, and keep a socket for each thread.
        self._thread = ThreadPoolExecutor(1, "netlink")
        self._netlink = self._thread.submit(IPRoute).result()
        self._taken: set[Slot] = set()

    async def prepare(self, in_use: set[Slot]) -> None:
        """Install the rules, and remove the taps that no VM uses."""
        self._taken = set(in_use)
        await finish(_install_rules, executor=self._thread)
        await finish(self._claim_addresses, executor=self._thread)
        await finish(self._remove_others, {slot.tap for slot in in_use}, executor=self._thread)

    def reserve(self) -> Slot:
        slot = next(slot for number in SLOTS if (slot := Slot(number)) not in self._taken)
        self._taken.add(slot)
        return slot

    async def connect(self, slot: Slot) -> None:
        try:
            await finish(self._add, slot, executor=self._thread)
        except NetlinkError as error:
            raise NodeError(f"Cannot make the network device {slot.tap}: {error}") from error

    async def release(self, slot: Slot) -> None:
        try:
            await finish(self._remove, slot.tap, executor=self._thread)
        except NetlinkError as error:
            raise NodeError(f"Cannot remove the network device {slot.tap}: {error}") from error
        self._taken.discard(slot)

    def _claim_addresses(self) -> None:
        loopback = self._netlink.link_lookup(ifname="lo")[0]
        self._netlink.link("set", index=loopback, state="up")
        for address in (GATEWAY, READER):
            self._netlink.addr("replace", index=loopback, address=str(address), prefixlen=32)

    def _add(self, slot: Slot) -> None:
        netlink = self._netlink
        netlink.link("add", ifname=slot.tap, kind="tuntap", mode="tap", uid=os.geteuid())
        index = netlink.link_lookup(ifname=slot.tap)[0]
        if (ipv6 := Path(f"/proc/sys/net/ipv6/conf/{slot.tap}/disable_ipv6")).exists():
            ipv6.write_text("1")
        Path(f"/proc/sys/net/ipv4/conf/{slot.tap}/rp_filter").write_text("1")  # No forged source passes.
        netlink.addr("add", index=index, address=str(GATEWAY), prefixlen=32)
        netlink.link("set", index=index, address=GATEWAY_MAC, state="up")
        netlink.route("add", dst=f"{slot.address}/32", oif=index, scope=RT_SCOPE_LINK)

    def _remove(self, tap: str) -> None:
        for index in self._netlink.link_lookup(ifname=tap):
            self._netlink.link("del", index=index)

    def _remove_others(self, keep: set[str]) -> None:
        for name in [link.get("ifname") for link in self._netlink.get_links()]:
            if name.startswith(TAP_PREFIX) and name not in keep:
                self._remove(name)
