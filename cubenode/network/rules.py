"""The node's one nftables table, as scripts. Each is one transaction, so no packet sees half a change."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network

from cubenode.network.addresses import (
    GATE,
    GATEWAY,
    INTERCEPTION_PORT,
    PEER_PORT,
    TAP_PREFIX,
    UPLINK,
    VOLUME_PORTS,
    Slot,
)
from cubenode.network.guests import Guest
from cubespec import peers

TABLE = "inet cubeweb"
TAPS = f'"{TAP_PREFIX}*"'
MAX_CONNECTIONS = 4096
LOOKUPS_A_SECOND = 100
CONTACT_SECONDS = 15
NOTED = "ip saddr limit rate 50/second burst 200 packets"  # So that no guest fills the sets of contacts.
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
    set noted {{ type ipv4_addr; flags dynamic; timeout 10s; }}
    set reached {{ type ipv4_addr . ipv4_addr; flags dynamic; timeout {CONTACT_SECONDS}s; }}
    set refused {{ type ipv4_addr . ipv4_addr; flags dynamic; timeout {CONTACT_SECONDS}s; }}
    map sent {{ type ifname : verdict; }}
    map outbound {{ type ifname : verdict; }}
    map inbound {{ type ifname : verdict; }}
    chain host {{
        drop
    }}
    chain refuse {{
        oifname "{UPLINK}" ct state new update @noted {{ {NOTED} }} update @refused {{ ip saddr . ip daddr }}
        meta l4proto tcp reject with tcp reset
        reject with icmpx admin-prohibited
    }}
    chain name_server {{
        update @lookups {{ ip saddr limit rate over {LOOKUPS_A_SECOND}/second burst 500 packets }} drop
        accept
    }}
    chain from_guest_to_relay {{
        iifname vmap @sent
        accept
    }}
    chain output {{
        type filter hook output priority filter
        ct state related accept
        ct status dnat oifname vmap @inbound
        ct direction original oifname vmap @inbound
    }}
    chain first_packets {{
        type filter hook prerouting priority raw
        iifname {TAPS} ip daddr {peers.RANGE} tcp flags & (syn | ack) == syn notrack
    }}
    chain to_gate {{
        iifname != {TAPS} goto refuse
        iifname vmap @sent
        ct state untracked accept
        goto refuse
    }}
    chain to_peers {{
        type nat hook prerouting priority dstnat - 1
        iifname "{GATE}" meta l4proto tcp dnat ip to {GATEWAY}:{PEER_PORT}
        iifname {TAPS} ip daddr {peers.RANGE} meta l4proto udp dnat ip to {GATEWAY}:{PEER_PORT}
    }}
    chain input {{
        type filter hook input priority filter
        iifname != {TAPS} accept
        meta nfproto ipv6 drop
        ip daddr {GATEWAY} meta l4proto {{ tcp, udp }} th dport 53 goto name_server
        ct status dnat goto from_guest_to_relay
        ct direction reply goto from_guest_to_relay
        ct state established accept
        ip daddr {GATEWAY} tcp dport {VOLUME_PORTS[0]}-{VOLUME_PORTS[-1]} accept
        goto refuse
    }}
    chain forward {{
        type filter hook forward priority filter; policy drop
        meta nfproto ipv6 drop
        oifname "{GATE}" goto to_gate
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
        ct state new update @noted {{ {NOTED} }} update @reached {{ ip saddr . ip daddr }}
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
    outbound = [f"jump sent_{slot.tap}", *_outbound(guest)]
    for way, rules in (("sent", both), ("outbound", outbound), ("inbound", both)):
        chain = f"{way}_{slot.tap}"
        script += [f"add chain {TABLE} {chain}", f"flush chain {TABLE} {chain}"]
        script += [f"add rule {TABLE} {chain} {rule}" for rule in rules]
        script += [f'add element {TABLE} {way} {{ "{slot.tap}" : jump {chain} }}']
    return "\n".join([*script, ""])


def without_guest(slot: Slot) -> str:
    return "".join(
        f'delete element {TABLE} {way} {{ "{slot.tap}" }}\ndelete chain {TABLE} {way}_{slot.tap}\n'
        for way in ("outbound", "sent", "inbound")
    )


def ports(guests: dict[Slot, Guest]) -> str:
    rules = [
        f'add rule {TABLE} ports iifname "{UPLINK}" {it.protocol} dport {it.relay_port} '
        f"dnat ip to {slot.address}:{it.guest_port}"
        for slot, guest in guests.items()
        for it in guest.forwards
    ]
    rules += [
        f'add rule {TABLE} ports iifname "{slot.tap}" ip daddr != {peers.RANGE} ip daddr != {GATEWAY} '
        f"tcp dport {_set({it.port for it in guest.policy.rules})} dnat ip to {GATEWAY}:{INTERCEPTION_PORT}"
        for slot, guest in guests.items()
        if guest.policy.rules
    ]
    return "\n".join([f"flush chain {TABLE} ports", *rules, ""])


def contacts(*, refused: bool) -> str:
    """nft 1.0 fails on a script that lists two sets."""
    return f"list set {TABLE} {'refused' if refused else 'reached'}\n"
