"""What callers may ask of services."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cubespec.fields import Annotations, Input, Line, PortName
from cubespec.placement import FrozenMap
from cubespec.placement.base import Items, Labels, Spec, has_duplicates
from cubespec.placement.ports import Port

Protocol = Literal["TCP", "UDP"]


def _host_name(name: str) -> str:
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise ValueError(
            f"{name[:80]!r} is not a host name: use at most 63 of a-z, 0-9 and '-', a letter first"
        )
    return name


def _number_or_name(port: object) -> object:
    return int(port) if isinstance(port, str) and re.fullmatch("[0-9]{1,9}", port) else port


ServiceName = Annotated[str, AfterValidator(_host_name)]


class ServicePort(Spec):
    port: Port
    target_port: Annotated[Port | PortName, BeforeValidator(_number_or_name)] | None = Field(
        default=None, description="The sandboxes' port, or one of their `port_names`. By default, `port`."
    )
    protocol: Protocol = "TCP"
    name: PortName | None = None


class NewService(Input):
    """A stable name, in its project, for the ready sandboxes that it selects."""

    name: ServiceName
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    annotations: Annotations = Field(default_factory=dict)
    selector: Labels = Field(default_factory=FrozenMap, description="With none, it selects nothing.")
    ports: Items[ServicePort] = ()
    headless: bool = Field(default=False, description="Its name gives the address of each sandbox.")
    session_affinity: bool = Field(default=False, description="Each caller keeps to one sandbox.")
    publish_not_ready: bool = Field(default=False, description="Sandboxes count before they are ready.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.ports or self.headless):
            raise ValueError("give at least one port")
        if has_duplicates((it.port, it.protocol) for it in self.ports):
            raise ValueError("two ports have the same number and protocol")
        return self
