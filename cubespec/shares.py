"""What an operator may ask of a project's share, and of a rebalancing."""

from typing import Annotated

from pydantic import Field, StrictInt

from cubespec.fields import Input, Line, Period
from cubespec.placement.base import Name
from cubespec.quotas import Bytes, Cores


class NewShare(Input):
    """A project has at most one."""

    name: Name = "default"
    project: Line | None = Field(default=None, description="By default, the token's.")
    cpu: Cores | None = Field(default=None, description="The requests that it is guaranteed room for.")
    memory: Bytes | None = None
    weight: Annotated[float, Field(strict=True, ge=0.01, le=10_000)] = Field(
        default=1, description="Idle room is lent in proportion to this."
    )
    time_slice: Period | None = Field(
        default=None, description="After running so long, a sandbox gives way to an equal that waits."
    )


class Rebalance(Input):
    dry_run: bool = False
    max_nodes: Annotated[StrictInt, Field(ge=1, le=100)] = Field(default=10, description="To empty at once.")
    max_bytes: Bytes | None = Field(default=None, description="Of the memory of all that are moved.")
    cordon: bool = Field(default=False, description="Keep new sandboxes off the nodes that are emptied.")
