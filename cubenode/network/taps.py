"""A routed tap for each VM. These calls block, and need a thread that has no event loop."""

import os
import socket
from pathlib import Path

from pyroute2 import Conntrack, IPRoute
from pyroute2.netlink.nfnetlink.nfctsocket import NFCTAttrTuple

from cubenode.network.addresses import GATE, GATEWAY, GATEWAY_MAC, READER, REFUSALS, TAP_PREFIX, Slot
from cubespec import peers

RT_SCOPE_LINK = 253
SETTINGS = Path("/proc/sys/net")


class Taps:
    def __init__(self) -> None:
        self._netlink = IPRoute()
        self._conntrack = Conntrack()

    def prepare(self, keep: set[str]) -> None:
        netlink = self._netlink
        loopback = netlink.link_lookup(ifname="lo")[0]
        netlink.link("set", index=loopback, state="up")
        for address in (GATEWAY, READER):
            netlink.addr("replace", index=loopback, address=str(address), prefixlen=32)
        for name in [link.get("ifname") for link in netlink.get_links()]:
            if name.startswith(TAP_PREFIX) and name not in keep:
                self.remove(name)
        # No forged source passes. A device goes by the looser of its own setting and that of all.
        for name in ("conf/all/rp_filter", "conf/default/rp_filter", "ip_forward"):
            (SETTINGS / "ipv4" / name).write_text("1")
        for name in (REFUSALS, GATE):
            index = next(iter(netlink.link_lookup(ifname=name)), None) or self._make(name, "tun")
            # Guests' packets come from these too. Only a device with an address can have the loose check.
            (SETTINGS / f"ipv4/conf/{name}/rp_filter").write_text("2")
            netlink.addr("replace", index=index, address=str(GATEWAY), prefixlen=32)
            netlink.link("set", index=index, state="up")
        netlink.route("replace", dst=str(peers.RANGE), oif=index, scope=RT_SCOPE_LINK)

    def _make(self, name: str, mode: str) -> int:
        self._netlink.link("add", ifname=name, kind="tuntap", mode=mode, uid=os.geteuid())
        if (ipv6 := SETTINGS / f"ipv6/conf/{name}/disable_ipv6").exists():
            ipv6.write_text("1")
        return int(self._netlink.link_lookup(ifname=name)[0])

    def add(self, slot: Slot) -> None:
        netlink, index = self._netlink, self._make(slot.tap, "tap")
        netlink.addr("add", index=index, address=str(GATEWAY), prefixlen=32)
        netlink.link("set", index=index, address=GATEWAY_MAC, state="up")
        netlink.route("add", dst=f"{slot.address}/32", oif=index, scope=RT_SCOPE_LINK)

    def remove(self, tap: str) -> None:
        for index in self._netlink.link_lookup(ifname=tap):
            self._netlink.link("del", index=index)

    def original_destination(self, sender: tuple[str, int], port: int) -> tuple[str, int]:
        """Of a datagram that the firewall redirected to this port of the gateway."""
        ends = {"saddr": str(GATEWAY), "sport": port, "daddr": sender[0], "dport": sender[1]}
        entry = self._conntrack.entry("get", tuple_reply=NFCTAttrTuple(proto=socket.IPPROTO_UDP, **ends))
        original = entry.get("CTA_TUPLE_ORIG")
        return original.get(("CTA_TUPLE_IP", "CTA_IP_V4_DST")), original.get(
            ("CTA_TUPLE_PROTO", "CTA_PROTO_DST_PORT")
        )
