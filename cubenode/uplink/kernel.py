"""The way out for a node that is root on a server of its own: a veth pair, and the kernel's forwarding."""

import contextlib
import hashlib
import socket
from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import Path

from pyroute2 import IPRoute

from cubenode.host import programs
from cubenode.uplink.ports import Port

FIRST_LINK = IPv4Address("169.254.65.0")


class Kernel:
    def __init__(self, node_pid: int, identity: str) -> None:
        self._node_pid = node_pid
        self._device = f"cwup{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
        self._table = f"ip {self._device}"
        self._held: dict[Port, socket.socket] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._remove()
        try:
            self._connect()
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
            yield
        finally:
            self._remove()

    @property
    def is_up(self) -> bool:
        return self._device in dict(socket.if_nameindex()).values()

    def _remove(self) -> None:
        with IPRoute() as netlink:
            for index in netlink.link_lookup(ifname=self._device):
                netlink.link("del", index=index)
        programs.run("nft", "-f", "-", stdin=f"table {self._table}\ndelete table {self._table}\n")

    def _connect(self) -> None:
        with IPRoute() as netlink:
            peer = {"ifname": "uplink", "net_ns_pid": self._node_pid}
            netlink.link("add", ifname=self._device, kind="veth", peer=peer)
            index = netlink.link_lookup(ifname=self._device)[0]
            own = FIRST_LINK + 2 * (index % 16384)  # No two devices have one index, so no two nodes clash.
            self._node = own + 1
            self._write_rules()
            netlink.addr("add", index=index, address=str(own), prefixlen=31)
            netlink.link("set", index=index, state="up")
        inside = (
            f"address add {self._node}/31 dev uplink\nlink set uplink up\nroute replace default via {own}\n"
        )
        programs.run(
            "nsenter", f"--target={self._node_pid}", "--net", programs.find("ip"), "-batch", "-", stdin=inside
        )

    def _write_rules(self) -> None:
        forwards = "\n".join(
            f"{'' if it.address == '0.0.0.0' else f'ip daddr {it.address}'} {it.protocol} dport {it.port} "
            f"dnat to {self._node}:{it.relay_port}"
            for it in self._held
        )
        script = f"""
table {self._table}
delete table {self._table}
table {self._table} {{
    chain ports {{
        {forwards}
    }}
    chain arriving {{
        type nat hook prerouting priority dstnat
        iifname != "cwup*" fib daddr type local ip daddr != 127.0.0.0/8 jump ports
    }}
    chain from_here {{
        type nat hook output priority -100
        fib daddr type local ip daddr != 127.0.0.0/8 jump ports
    }}
    chain leaving {{
        type nat hook postrouting priority srcnat
        ip saddr {self._node} masquerade
    }}
    chain input {{
        type filter hook input priority filter
        iifname "{self._device}" ct direction original reject
    }}
    chain forward {{
        type filter hook forward priority filter
        oifname "{self._device}" ct state new ct status & dnat == 0 drop
    }}
}}
"""
        programs.run("nft", "-f", "-", stdin=script)

    def open(self, port: Port) -> None:
        """It is also bound, so that a rule never takes a port from a service of the machine."""
        if IPv4Address(port.address).is_loopback:
            raise OSError(0, "the kernel forwards no port of a loopback address")
        self._held[port] = port.take()
        self._write_rules()

    def close(self, port: Port) -> None:
        self._held.pop(port).close()
        self._write_rules()
