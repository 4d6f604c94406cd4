"""Where guests and their node find each other."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from cubespec.requests import MAX_MOUNTS

GUESTS = IPv4Network("10.210.0.0/16")
GATEWAY = GUESTS[1]
READER = GUESTS[-2]  # The node's second address, to which a volume's server allows only reading.
VOLUME_PORTS = range(20490, 20490 + MAX_MOUNTS)
PEER_PORT, INTERCEPTION_PORT = 20488, 20489  # Only what the firewall redirects reaches these.
GATEWAY_MAC = "02:cb:00:00:00:01"  # The same on every tap, so a guest that moves still knows it.
TAP_PREFIX = "cw"
SLOTS = range(2, GUESTS.num_addresses - 2)
UPLINK = "uplink"
GATE, REFUSALS = "gate", "refusals"  # The devices of `cubenode.peers.gate`.


@dataclass(frozen=True)
class Slot:
    """A VM's number on its node, which gives it its tap, addresses and user."""

    number: int

    @classmethod
    def at(cls, address: str) -> "Slot":
        return cls(int(IPv4Address(address)) - int(GUESTS[0]))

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
