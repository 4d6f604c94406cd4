"""The node's one nftables table, as scripts. Each is one transaction, so no packet sees half a change."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network

from cubenode.network.addresses import GATEWAY, TAP_PREFIX, UPLINK, VOLUME_PORTS, Slot
from cubenode.network.guests import Guest

TABLE = "inet cubeweb"
TAPS = f'"{TAP_PREFIX}*"'
MAX_CONNECTIONS = 4096
LOOKUPS_A_SECOND = 100
LEAST_BURST = 128 << 10  # Two of the largest packets that a guest hands over.
# Private, shared, link-local, reserved and multicast ranges, and the clouds' metadata services.
PRIVATE = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.168.0.0/16 198.18.0.0/15 224.0.0.0/3"""


def _set(items: Iterable[object]) -> str:
    return "{ " + ", ".join(map(str, items)) + " }"


def whole_table(opened: list[IPv4Network]) -> str:
    """Nothing leaves until `protect` has said where the host is."""
    elements = f"elements = {_set(opened)}" if opened else ""
    return f"""
table {TABLE}
delete table {TABLE}
table {TABLE} {{
    set private {{ type ipv4_addr; flags interval; elements = {_set(PRIVATE.split())} }}
    set opened {{ type ipv4_addr; flags interval; auto-merge; {elements} }}
    set lookups {{ type ipv4_addr; flags dynamic; timeout 10s; }}
    set connections {{ type ipv4_addr; flags dynamic; }}
    map outbound {{ type ifname : verdict; }}
    map inbound {{ type ifname : verdict; }}
    chain host {{
        drop
    }}
    chain refuse {{
        meta l4proto tcp reject with tcp reset
        reject with icmpx admin-prohibited
    }}
    chain name_server {{
        update @lookups {{ ip saddr limit rate over {LOOKUPS_A_SECOND}/second burst 500 packets }} drop
        accept
    }}
    chain input {{
        type filter hook input priority filter
        iifname != {TAPS} accept
        meta nfproto ipv6 drop
        ip daddr {GATEWAY} meta l4proto {{ tcp, udp }} th dport 53 goto name_server
        ct state established accept
        ip daddr {GATEWAY} tcp dport {VOLUME_PORTS[0]}-{VOLUME_PORTS[-1]} accept
        goto refuse
    }}
    chain forward {{
        type filter hook forward priority filter; policy drop
        meta nfproto ipv6 drop
        ct state invalid drop
        iifname {TAPS} goto from_guest
        oifname vmap @inbound
        ct state established,related accept
        ct status dnat accept
    }}
    chain from_guest {{
        oifname != "{UPLINK}" goto refuse
        iifname vmap @outbound
        ct direction reply accept
        jump host
        ip daddr @private ip daddr != @opened goto refuse
        ct state new add @connections {{ ip saddr ct count over {MAX_CONNECTIONS} }} goto refuse
        accept
    }}
    chain ports {{
        type nat hook prerouting priority dstnat
    }}
    chain out {{
        type nat hook postrouting priority srcnat
        oifname "{UPLINK}" masquerade
    }}
}}
"""


def protect(addresses: Iterable[IPv4Address]) -> str:
    rules = [f"add rule {TABLE} host ip daddr {it} goto refuse" for it in addresses]
    return "\n".join([f"flush chain {TABLE} host", *rules, ""])


def _outbound(guest: Guest) -> list[str]:
    policy = guest.policy
    learned = [address for address, name in guest.learned.items() if policy.allows_name(name)]
    rules = ["ct direction reply return"]
    rules += [f"ip daddr {_set(it)} return" for it in (policy.allowed, learned) if it]
    return rules + ([f"ip daddr {_set(policy.denied)} goto refuse"] if policy.denied else [])


def for_guest(slot: Slot, guest: Guest) -> str:
    """Every packet is checked, so a change also cuts the connections that it forbids."""
    rate, script = guest.policy.bandwidth, []
    both = (
        [f"limit rate over {rate} bytes/second burst {max(LEAST_BURST, rate // 4)} bytes drop"]
        if rate
        else []
    )
    both += ["goto refuse"] if guest.policy.offline else []
    for way, rules in (("outbound", [*both, *_outbound(guest)]), ("inbound", both)):
        chain = f"{way}_{slot.tap}"
        script += [f"add chain {TABLE} {chain}", f"flush chain {TABLE} {chain}"]
        script += [f"add rule {TABLE} {chain} {rule}" for rule in rules]
        script += [f'add element {TABLE} {way} {{ "{slot.tap}" : jump {chain} }}']
    return "\n".join([*script, ""])


def without_guest(slot: Slot) -> str:
    return "".join(
        f'delete element {TABLE} {way} {{ "{slot.tap}" }}\ndelete chain {TABLE} {way}_{slot.tap}\n'
        for way in ("outbound", "inbound")
    )


def ports(guests: dict[Slot, Guest]) -> str:
    rules = [
        f'add rule {TABLE} ports iifname "{UPLINK}" {it.protocol} dport {it.relay_port} '
        f"dnat ip to {slot.address}:{it.guest_port}"
        for slot, guest in guests.items()
        for it in guest.forwards
    ]
    return "\n".join([f"flush chain {TABLE} ports", *rules, ""])
