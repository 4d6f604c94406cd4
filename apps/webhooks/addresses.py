"""Which addresses a delivery may go to. A tenant must not reach the control plane's own networks."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from django.conf import settings

NAT64 = IPv6Network("64:ff9b::/96")
UNICAST = IPv6Network("2000::/3")


def _meant(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one leads to, if any."""
    if isinstance(address, IPv4Address):
        return address
    translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in NAT64 else None
    return address.ipv4_mapped or address.sixtofour or translated or address


def is_allowed(text: str) -> bool:
    address = _meant(ip_address(text))
    is_public = (
        address.is_global and not address.is_multicast and (address.version == 4 or address in UNICAST)
    )
    return is_public or any(address in it for it in settings.WEBHOOK_RANGES)


def refusal(address: str) -> str:
    return f"{address} is not a public address. An operator can allow it with CUBEWEB_WEBHOOK_RANGES"
