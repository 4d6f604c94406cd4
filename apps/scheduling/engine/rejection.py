"""What a filter says about the nodes that it turns down."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from apps.scheduling.engine.arrays import Floats, Mask
from apps.scheduling.engine.model import Node, Workload
from apps.scheduling.engine.scene import Scene


@dataclass(frozen=True, slots=True)
class Remedy:
    """A change that would overcome one rejection on one node, with what it changes."""

    text: str
    workload: Workload | None = None
    node: Node | None = None
    is_last_resort: bool = False


@dataclass(slots=True)
class Rejection:
    """`detail` and `remedy` take a position in the scene, and run only for the few nodes that are shown."""

    # As it reads in "0/3 nodes are available: 2 <reason>."
    reason: str
    nodes: Mask
    # Whether evicting workloads from the node could change the answer.
    curable: bool | Mask = False
    detail: Callable[[int], str] | None = None
    remedy: Callable[[int], Remedy | None] | None = None
    # How much of its request the workload would give up on each node, from 0 to 1.
    sacrifice: Callable[[], Floats] | None = None


Filter = Callable[[Scene], Iterable[Rejection]]
