"""A routed tap for each VM. These calls block, and need a thread that has no event loop."""

import os
from pathlib import Path

from pyroute2 import IPRoute

from cubenode.network.addresses import GATEWAY, GATEWAY_MAC, READER, TAP_PREFIX, Slot

RT_SCOPE_LINK = 253
SETTINGS = Path("/proc/sys/net")


class Taps:
    def __init__(self) -> None:
        self._netlink = IPRoute()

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

    def add(self, slot: Slot) -> None:
        netlink = self._netlink
        netlink.link("add", ifname=slot.tap, kind="tuntap", mode="tap", uid=os.geteuid())
        index = netlink.link_lookup(ifname=slot.tap)[0]
        if (ipv6 := SETTINGS / f"ipv6/conf/{slot.tap}/disable_ipv6").exists():
            ipv6.write_text("1")
        netlink.addr("add", index=index, address=str(GATEWAY), prefixlen=32)
        netlink.link("set", index=index, address=GATEWAY_MAC, state="up")
        netlink.route("add", dst=f"{slot.address}/32", oif=index, scope=RT_SCOPE_LINK)

    def remove(self, tap: str) -> None:
        for index in self._netlink.link_lookup(ifname=tap):
            self._netlink.link("del", index=index)
