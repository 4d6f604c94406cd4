"""How sandboxes reach each other: what nodes ask the control plane, and the tickets that they get.

A service, and a sandbox that is looked up, has an address in `RANGE` that holds only in its project.
"""

import hmac
import time
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated

from pydantic import Field

from cubespec.messages import Certificate, Identifier, Message, Word

RANGE = IPv4Network("240.0.0.0/8")  # It is reserved, so no real host has such an address.
DOMAIN = "cluster.local"
TICKET_SECONDS = 900
MAX_ENDPOINTS = 64


class PeerListener(Message):
    """Where a node takes other nodes' connections."""

    host: Annotated[str, Field(pattern=r"^[0-9A-Za-z.:-]{1,253}$")]
    port: Annotated[int, Field(ge=1, le=65535)]
    certificate: Certificate
    secret: Word = Field(repr=False)  # Signs the tickets for it.


class NameQuery(Message):
    name: Word


class Addresses(Message):
    addresses: list[IPv4Address] = []
    exists: bool = False


class RouteQuery(Message):
    address: IPv4Address
    waits: bool = False  # For a sandbox that is on its way back.


class Ticket(Message):
    """Lets its holder connect to some ports of one placement of a sandbox."""

    sandbox: Identifier
    generation: int
    ports: dict[str, int] | None  # From such as `TCP/80` to the sandbox's port. None is every port as it is.
    expires: int
    signature: str = ""

    def signed(self, secret: str) -> "Ticket":
        text = self.model_dump_json(exclude={"signature"})
        return self.model_copy(
            update={"signature": hmac.new(secret.encode(), text.encode(), "sha256").hexdigest()}
        )

    def is_valid(self, secret: str) -> bool:
        is_ours = hmac.compare_digest(self.signature.encode(), self.signed(secret).signature.encode())
        return is_ours and time.time() < self.expires

    def target_port(self, protocol: str, port: int) -> int | None:
        return port if self.ports is None else self.ports.get(f"{protocol}/{port}")


class Endpoint(Message):
    ticket: Ticket
    node: Word
    host: str
    port: int
    certificate: str


class Route(Message):
    endpoints: list[Endpoint] = []
    is_sticky: bool = False
    # While it has no endpoint, but one is on its way back: the ports that this will have. None is all.
    awaited_ports: list[str] | None = []

    def may_wait(self, protocol: str, port: int) -> bool:
        return self.awaited_ports is None or f"{protocol}/{port}" in self.awaited_ports


def may_be_internal(name: str, project: str) -> bool:
    """Whether the control plane is asked for a name. Those of outside hosts hardly ever have these forms."""
    first, _, rest = name.partition(".")
    is_replica = first.rpartition("-")[2].isdecimal() and "." not in rest
    return not rest or is_replica or name.endswith((f".{project.lower()}", ".svc", f".{DOMAIN}"))
