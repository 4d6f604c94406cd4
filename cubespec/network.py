"""What a sandbox may reach, within what its node lets any guest reach."""

import re
from ipaddress import IPv4Network, collapse_addresses, ip_network
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from cubespec.placement.base import Spec
from cubespec.quantity import format_bytes, parse_bytes

EVERYTHING = "0.0.0.0/0"
MAX_RULES = 256
LEAST_BANDWIDTH, MOST_BANDWIDTH = 16 << 10, 1 << 32

_DOMAIN = re.compile(r"(\*\.)?([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?")


def is_domain(entry: str) -> bool:
    return len(entry) <= 253 and bool(_DOMAIN.fullmatch(entry))


def _range(entry: str) -> str:
    try:
        return str(ip_network(entry, strict=False))
    except ValueError:
        hint = "; only the allow list takes names" if is_domain(entry) else ""
        raise ValueError(
            f"{entry[:80]!r} is not an address or a range such as 203.0.113.0/24{hint}"
        ) from None


def _destination(entry: str) -> str:
    return name if is_domain(name := entry.lower().removesuffix(".")) else _range(entry)


def _bandwidth(value: Any) -> int:
    if not LEAST_BANDWIDTH <= (rate := parse_bytes(value)) <= MOST_BANDWIDTH:
        raise ValueError(f"must be from {format_bytes(LEAST_BANDWIDTH)} to {format_bytes(MOST_BANDWIDTH)}")
    return rate


def _ranges(entries: tuple[str, ...]) -> list[IPv4Network]:
    """Guests have no IPv6, so its ranges change nothing."""
    parsed = [ip_network(entry) for entry in entries if not is_domain(entry)]
    return list(collapse_addresses(it for it in parsed if isinstance(it, IPv4Network)))


Bandwidth = Annotated[
    int,
    BeforeValidator(_bandwidth),
    PlainSerializer(format_bytes, when_used="json"),
    WithJsonSchema({"type": ["string", "number"], "examples": ["10Mi"]}),
]


class NetworkPolicy(Spec):
    offline: bool = Field(default=False, description="No packet passes, in or out.")
    allow: tuple[Annotated[str, AfterValidator(_destination)], ...] = Field(
        default=(),
        max_length=MAX_RULES,
        description="Addresses, ranges and names such as `*.example.org`. They win over `deny`. "
        "With no `deny`, all else is denied.",
    )
    deny: tuple[Annotated[str, AfterValidator(_range)], ...] = Field(default=(), max_length=MAX_RULES)
    bandwidth: Bandwidth | None = Field(default=None, description="Bytes a second, each way.")

    @property
    def allowed(self) -> list[IPv4Network]:
        return _ranges(self.allow)

    @property
    def denied(self) -> list[IPv4Network]:
        return _ranges(self.deny or ((EVERYTHING,) if self.allow else ()))

    def allows_name(self, name: str) -> bool:
        return any(
            name.endswith(it[1:]) if it.startswith("*") else name == it for it in self.allow if is_domain(it)
        )

    def may_look_up(self, name: str) -> bool:
        """A lookup carries data out, so one who may reach only a list may look up only that."""
        return not self.offline and (self.denied != [IPv4Network(EVERYTHING)] or self.allows_name(name))
