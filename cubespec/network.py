"""What a sandbox may reach, within what its node lets any guest reach."""

import re
from ipaddress import IPv4Network, collapse_addresses, ip_network
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema, model_validator

from cubespec.limits import counted_first
from cubespec.placement.base import FrozenMap, Items, Spec, T, has_duplicates
from cubespec.placement.ports import Port
from cubespec.quantity import format_bytes, parse_bytes
from cubespec.sources import KEY, OBJECT_NAME

EVERYTHING = "0.0.0.0/0"
MAX_RULES = 256
Entries = Annotated[tuple[T, ...], Field(max_length=MAX_RULES), counted_first(MAX_RULES)]
LEAST_BANDWIDTH, MOST_BANDWIDTH = 16 << 10, 1 << 32

SECRET_USE = re.compile(rf"\$\{{secret:({OBJECT_NAME})(?:/({KEY}))?\}}")
HEADER_VALUE = re.compile(r"[\t -~]{0,16384}")
# These say where a request goes, or where it ends.
FIXED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "trailer", "expect")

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


def _host(entry: str) -> str:
    if not is_domain(name := entry.lower().removesuffix(".")):
        raise ValueError(f"{entry[:80]!r} is not a host name, such as api.example.org or *.example.org")
    return name


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[-\w!#$%&'*+.^`|~]{1,100}", name, re.ASCII) or name.lower() in FIXED_HEADERS:
            raise ValueError(f"a rule cannot set a header named {name[:80]!r}")
        if not HEADER_VALUE.fullmatch(value):
            raise ValueError(f"{name} must be one line of at most 16,384 ASCII characters")
        if "${" in SECRET_USE.sub("", value):
            raise ValueError(f"{name}: write ${{secret:NAME}} or ${{secret:NAME/KEY}}")
    return FrozenMap(headers)


def matches_host(pattern: str, name: str) -> bool:
    """As in a certificate, `*` stands for one part of a name."""
    is_plain = is_domain(name) and not name.startswith("*")
    return is_plain and pattern in (name, f"*.{name.partition('.')[2]}")


class Rule(Spec):
    """Its node sets these headers in each HTTPS request to the host, so the guest never has their values."""

    host: Annotated[str, AfterValidator(_host)]
    port: Port = 443
    headers: Annotated[dict[str, str], Field(max_length=20), AfterValidator(_headers)] = Field(
        description="`${secret:NAME}` or `${secret:NAME/KEY}` in a value stands for a secret's value."
    )


class NetworkPolicy(Spec):
    offline: bool = Field(default=False, description="No packet passes, in or out.")
    allow: Entries[Annotated[str, AfterValidator(_destination)]] = Field(
        default=(),
        description="Addresses, ranges and names such as `*.example.org`. They win over `deny`. "
        "With no `deny`, all else is denied.",
    )
    deny: Entries[Annotated[str, AfterValidator(_range)]] = ()
    bandwidth: Bandwidth | None = Field(default=None, description="Bytes a second, each way.")
    rules: Items[Rule] = Field(default=(), description="They set headers, and allow nothing by themselves.")

    @model_validator(mode="after")
    def _one_rule_a_host(self) -> Self:
        if has_duplicates((it.host, it.port) for it in self.rules):
            raise ValueError("two rules have the same host and port")
        return self

    @property
    def secrets(self) -> set[str]:
        values = (value for rule in self.rules for value in rule.headers.values())
        return {name for value in values for name, _ in SECRET_USE.findall(value)}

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
