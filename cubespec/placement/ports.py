"""Ports of a node that a sandbox takes for itself."""

from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from cubespec.placement.base import Items, Spec, has_duplicates

ANY_ADDRESS = "0.0.0.0"

Port = Annotated[int, Field(strict=True, ge=1, le=65535)]
Address = Annotated[str, AfterValidator(lambda text: str(ip_address(text or ANY_ADDRESS)))]


class HostPort(Spec):
    host_port: Port
    container_port: Port
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    host_ip: Address = Field(default=ANY_ADDRESS, alias="hostIP")

    def conflicts_with(self, other: "HostPort") -> bool:
        return (self.host_port, self.protocol) == (other.host_port, other.protocol) and (
            self.host_ip == other.host_ip or ANY_ADDRESS in (self.host_ip, other.host_ip)
        )

    def __str__(self) -> str:
        address = "" if self.host_ip == ANY_ADDRESS else f"{self.host_ip}:"
        return f"{address}{self.host_port}/{self.protocol}"


def _distinct(ports: tuple[HostPort, ...]) -> tuple[HostPort, ...]:
    if has_duplicates(map(str, ports)):
        raise ValueError("the same host port is listed twice")
    return ports


HostPorts = Annotated[Items[HostPort], AfterValidator(_distinct)]
