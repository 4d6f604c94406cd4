"""What a filter or a score looks at: one workload, and some nodes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from apps.scheduling.engine.arrays import Ints, Mask
from apps.scheduling.engine.model import Node, Workload
from apps.scheduling.engine.terms import Term
from apps.scheduling.engine.view.cluster import Cluster
from apps.scheduling.engine.view.nodes import Facet, label
from apps.scheduling.engine.view.tallies import Tally

S = TypeVar("S", bound=np.generic)
# For a tally, the part of it that some workloads make up on each node of a scene.
Share = Callable[[Tally], Ints]


class Group:
    """Workloads on the nodes of a scene. Only those marked in `included` count."""

    def __init__(
        self, cluster: Cluster, size: int, members: Sequence[Workload], positions: Sequence[int]
    ) -> None:
        self.included: Mask = np.ones(len(members), dtype=np.bool_)
        self._namespaces = cluster.census.namespaces
        self._size = size
        self._members = members
        self._positions = np.array(positions, dtype=np.int64)
        self._weights: dict[Tally, Ints] = {}

    def share(self, tally: Tally) -> Ints:
        if tally not in self._weights:
            weights = [tally.weigh(member, self._namespaces) for member in self._members]
            self._weights[tally] = np.array(weights, dtype=np.int64)
        totals = np.zeros(self._size, dtype=np.int64)
        np.add.at(totals, self._positions, self._weights[tally] * self.included)
        return totals


class Scene:
    """Arrays that a rule gets from its scene, and returns, have one entry for each node of the scene.

    Each node is judged as if its own `gone` workloads had left and its own nominees had arrived,
    while every other node stays as it is.
    """

    def __init__(
        self, cluster: Cluster, workload: Workload, rows: Ints | None = None, gone: Share | None = None
    ) -> None:
        self.cluster = cluster
        self.nodes = cluster.nodes
        self.workload = workload
        self.rows = rows
        self.size = len(self.nodes) if rows is None else len(rows)
        self.gone = gone

    def of(self, values: NDArray[S]) -> NDArray[S]:
        """This scene's entries of an array that covers the whole cluster."""
        return values if self.rows is None else values.take(self.rows)

    def row(self, position: int) -> int:
        return int(position if self.rows is None else self.rows[position])

    def node(self, position: int) -> Node:
        return self.nodes.all[self.row(position)]

    def label(self, key: str) -> Facet[str]:
        """A node label over the whole cluster."""
        return label(self.nodes, key)

    def placed(self, tally: Tally) -> Ints:
        """The tally on each node as it really is, which is what scores look at."""
        return self.of(self.cluster.census.sums(tally))

    def count(self, tally: Tally) -> Ints:
        """The tally on each node as filters must see it."""
        change = self.change(tally)
        return self.placed(tally) if change is None else self.placed(tally) + change

    def count_in_domain(self, tally: Tally, topology_key: str, *, nominees: bool = True) -> Ints:
        """The tally over all nodes that share each node's value of a label; 0 where it has none."""
        domains = self.label(topology_key)
        totals = self.of(domains.shared_totals(self.cluster.census.sums(tally)))
        change = self.change(tally, nominees=nominees)
        return totals if change is None else totals + change * self.of(domains.present)

    def change(self, tally: Tally, *, nominees: bool = True) -> Ints | None:
        change = -self.gone(tally) if self.gone else None
        if nominees and self.nominees:
            arriving = self._nominee_group.share(tally)
            return arriving if change is None else change + arriving
        return change

    @cached_property
    def nominees(self) -> list[Workload]:
        """The waiting workloads whose room this one must leave alone."""
        if not self.cluster.nominees:
            return []
        holding = self.cluster.ledger.holding_against(self.workload)
        return [other for other in holding if self._position(other) is not None]

    @cached_property
    def terms_of_others(self) -> list[Term]:
        """The rules of placed workloads that select this one."""
        return self.cluster.census.terms_selecting(self.workload)

    @cached_property
    def _nominee_group(self) -> Group:
        positions = [self._position(nominee) or 0 for nominee in self.nominees]
        return Group(self.cluster, self.size, self.nominees, positions)

    @cached_property
    def _position_of_row(self) -> dict[int, int]:
        return {self.row(position): position for position in range(self.size)}

    def _position(self, nominee: Workload) -> int | None:
        row = self.nodes.row_of.get(nominee.nominated_node or "")
        return row if row is None or self.rows is None else self._position_of_row.get(row)
