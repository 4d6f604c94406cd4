"""The one object that holds what the scheduler knows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.budgets import Budget
from apps.scheduling.engine.model import Node, Workload
from apps.scheduling.engine.shares import Amounts, Share
from apps.scheduling.engine.terms import Labels, Selector, label_tags
from apps.scheduling.engine.view.census import Census
from apps.scheduling.engine.view.ledger import Ledger
from apps.scheduling.engine.view.nodes import NodeTable, allocatable
from apps.scheduling.engine.view.watchlist import Watchlist
from cubespec.resources import CPU, MEMORY

BudgetKey = tuple[str, str]


class Cluster:
    """Nodes, placed workloads, nominations, namespaces and budgets, in any order of arrival.

    Deciding fills caches, so one thread at a time may use a cluster, also for reading.
    """

    def __init__(
        self, nodes: Iterable[Node] = (), workloads: Iterable[Workload] = (), budgets: Iterable[Budget] = ()
    ) -> None:
        self.nodes = NodeTable()
        self.census = Census(self.nodes)
        self.nominees: dict[str, Workload] = {}
        self.ledger = Ledger(self.nominees)
        self.now = 0.0  # In seconds since the epoch. Only time slices depend on it.
        self.budgets: dict[BudgetKey, Budget] = {}
        # For each node, a number that is higher the more recently it was given a workload.
        self.last_turn: Ints = np.zeros(0, dtype=np.int64)
        self._turns = count()
        self._budget_selectors: Watchlist[BudgetKey, tuple[Budget, Selector]] = Watchlist()
        self._undo: list[Callable[[], object]] | None = None
        for node in nodes:
            self.set_node(node)
        for workload in workloads:
            self.set_workload(workload)
        self.set_budgets(budgets)

    def node(self, name: str) -> Node | None:
        row = self.nodes.row_of.get(name)
        return None if row is None else self.nodes.all[row]

    def set_node(self, node: Node) -> None:
        """Add a node, or replace the one of that name."""
        if old := self.node(node.name):
            self.nodes.replace(node)
            self._on_undo(self.set_node, old)
        else:
            self.nodes.append(node)
            self.census.append_row(node.name)
            self.last_turn = np.append(self.last_turn, next(self._turns))
            self._on_undo(self.remove_node, node.name)

    def set_usage(self, name: str, usage: Mapping[str, int]) -> None:
        if node := self.node(name):
            self.set_node(replace(node, usage=usage))

    def remove_node(self, name: str) -> None:
        """Its workloads are kept but count for nothing, until they are removed or it returns."""
        if self._undo is not None:
            raise RuntimeError("a trial cannot remove a node: make it not ready instead")
        if (row := self.nodes.row_of.get(name)) is not None:
            self.nodes.delete(row)
            self.census.delete_row(row)
            self.last_turn = np.delete(self.last_turn, row)

    def workload(self, key: str) -> Workload | None:
        return self.census.workloads.get(key) or self.nominees.get(key)

    def workloads_on(self, node: str) -> list[Workload]:
        return list(self.census.by_node.get(node, {}).values())

    def set_workload(self, workload: Workload) -> None:
        """Add or replace a workload. One that is neither bound nor nominated is not kept."""
        old = self.remove_workload(workload.key)
        if workload.node is not None:
            self.census.add(workload)
            self.ledger.add(workload)
            if (old is None or old.node != workload.node) and workload.node in self.nodes.row_of:
                self.last_turn[self.nodes.row_of[workload.node]] = next(self._turns)
        elif workload.nominated_node is not None:
            self.nominees[workload.key] = workload
        self._on_undo(self.remove_workload, workload.key)

    def remove_workload(self, key: str) -> Workload | None:
        self.ledger.note_change()
        if old := self.census.workloads.get(key):
            self.census.remove(old)
            self.ledger.remove(old)
        else:
            old = self.nominees.pop(key, None)
        if old:
            self._on_undo(self.set_workload, old)
        return old

    def bind(self, workload: Workload, node: str) -> Workload:
        """Place a workload, as starting, and end its nomination. Returns it as it is now kept."""
        bound = replace(workload, node=node, nominated_node=None, starting=True)
        self.set_workload(bound)
        return bound

    def nominate(self, workload: Workload, node: str) -> None:
        """Hold room on `node` for a waiting workload, against all of equal or lower priority."""
        self.set_workload(replace(workload, node=None, nominated_node=node))

    def clear_nomination(self, key: str) -> None:
        if key in self.nominees:
            self.remove_workload(key)

    def set_namespace(self, name: str, labels: Labels) -> None:
        """A namespace needs this only to have labels; empty labels forget it."""
        self._on_undo(self.set_namespace, name, self.census.namespaces.get(name, {}))
        self.census.set_namespace(name, labels)

    def set_shares(self, shares: Mapping[str, Share]) -> None:
        """Replace all shares, which are by project."""
        self._on_undo(self.set_shares, self.ledger.shares)
        self.ledger.set_shares(shares, self.census.workloads.values())

    def capacity(self) -> Amounts:
        return int(allocatable(self.nodes, CPU).sum()), int(allocatable(self.nodes, MEMORY).sum())

    def set_budgets(self, budgets: Iterable[Budget]) -> None:
        """Replace all budgets."""
        wanted = {budget.key: budget for budget in budgets}
        for key in self.budgets.keys() - wanted.keys():
            self._put_budget(key, None)
        for key, budget in wanted.items():
            self._put_budget(key, budget)

    def budgets_over(self, workload: Workload) -> list[Budget]:
        if not self.budgets:
            return []
        candidates = self._budget_selectors.watching(label_tags(workload.namespace, workload.labels))
        return [budget for budget, it in candidates if it.selects(workload.namespace, workload.labels, {})]

    def charge_budgets(self, victim: Workload) -> None:
        """Count a disruption at once, so that the next decision does not spend the same allowance."""
        for budget in self.budgets_over(victim):
            self._put_budget(budget.key, replace(budget, allowed=max(budget.allowed - 1, 0)))

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undo every change made inside, however the block ends. Trials nest."""
        outer, turns = self._undo, self.last_turn.copy()
        undo: list[Callable[[], object]] = []
        self._undo = undo
        try:
            yield
        finally:
            self._undo = None
            for step in reversed(undo):
                step()
            self._undo, self.last_turn = outer, turns

    def _put_budget(self, key: BudgetKey, budget: Budget | None) -> None:
        self._on_undo(self._put_budget, key, self.budgets.pop(key, None))
        self._budget_selectors.discard(key)
        if budget:
            self.budgets[key] = budget
        if budget and budget.selector:
            selector = Selector(budget.selector.requirements(), (budget.namespace,))
            self._budget_selectors.add(key, (budget, selector), self.census.narrowest(selector.anchors()))

    def _on_undo(self, step: Callable[..., object], *args: object) -> None:
        if self._undo is not None:
            self._undo.append(partial(step, *args))
