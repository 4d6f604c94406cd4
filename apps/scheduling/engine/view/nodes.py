"""The nodes, and the arrays that follow from them alone."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import fields
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import numpy as np

from apps.scheduling.engine.arrays import UNLIMITED, Floats, Ints, Mask
from apps.scheduling.engine.model import Node
from cubespec.labels import Requirement
from cubespec.resources import PODS

MAX_DERIVED = 256
_FIELDS = [field.name for field in fields(Node)]

P = ParamSpec("P")
T = TypeVar("T")
V = TypeVar("V", bound=Hashable)


class NodeTable:
    """Nodes in the order of their rows in every array."""

    def __init__(self) -> None:
        self.all: list[Node] = []
        self.row_of: dict[str, int] = {}
        self.derived: dict[str, OrderedDict[Hashable, Any]] = {name: OrderedDict() for name in _FIELDS}

    def __len__(self) -> int:
        return len(self.all)

    def append(self, node: Node) -> None:
        self.row_of[node.name] = len(self.all)
        self.all.append(node)
        self._forget(_FIELDS)

    def replace(self, node: Node) -> None:
        row = self.row_of[node.name]
        old, self.all[row] = self.all[row], node
        self._forget(name for name in _FIELDS if getattr(old, name) != getattr(node, name))

    def delete(self, row: int) -> None:
        del self.all[row]
        self.row_of = {node.name: row for row, node in enumerate(self.all)}
        self._forget(_FIELDS)

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.derived[name].clear()


def derived(
    field: str,
) -> Callable[[Callable[Concatenate[NodeTable, P], T]], Callable[Concatenate[NodeTable, P], T]]:
    """Remember a function of the nodes until `field` changes on one of them, or one joins or leaves.

    The function may read that field and the name; its other arguments are positional and hashable.
    """

    def decorate(compute: Callable[Concatenate[NodeTable, P], T]) -> Callable[Concatenate[NodeTable, P], T]:
        @wraps(compute)
        def recall(nodes: NodeTable, /, *args: P.args, **kwargs: P.kwargs) -> T:
            cache, key = nodes.derived[field], (compute, args)
            if (entry := cache.get(key)) is not None:
                if 2 * len(cache) > MAX_DERIVED:  # The order of use matters only once the cache may fill.
                    # The stored key compares by identity, which is far quicker for nested rules.
                    cache.move_to_end(entry[0])
                known: T = entry[1]
                return known
            value = compute(nodes, *args, **kwargs)
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            cache[key] = key, value
            if len(cache) > MAX_DERIVED:
                cache.popitem(last=False)
            return value

        return recall

    return decorate


class Facet(Generic[V]):
    """One attribute of every node, as codes, so that a rule runs once for each distinct value.

    Code 0 stands for None. For a label, the other codes are its topology domains.
    """

    def __init__(self, values: Iterable[V | None]) -> None:
        self.code_of: dict[V | None, int] = {None: 0}
        self.codes: Ints = np.array(
            [self.code_of.setdefault(value, len(self.code_of)) for value in values], dtype=np.int64
        )
        self.present: Mask = self.codes != 0
        self.codes.flags.writeable = self.present.flags.writeable = False
        self.one_per_node = len(self.code_of) - 1 == len(self.codes)

    def map(self, function: Callable[[V | None], float]) -> Floats:
        return np.array([function(value) for value in self.code_of], dtype=np.float64)[self.codes]

    def where(self, predicate: Callable[[V | None], bool]) -> Mask:
        return np.array([predicate(value) for value in self.code_of], dtype=np.bool_)[self.codes]

    def among(self, values: Iterable[V]) -> Mask:
        chosen = np.zeros(len(self.code_of), dtype=np.bool_)
        chosen[[self.code_of[value] for value in values if value in self.code_of]] = True
        return chosen[self.codes]

    def occupied(self, nodes: Mask) -> Mask:
        """For each code, whether one of `nodes` has it."""
        if self.one_per_node:
            return np.concatenate(([False], nodes))
        found = np.zeros(len(self.code_of), dtype=np.bool_)
        found[self.codes[nodes]] = True
        return found

    def domain_totals(self, counts: Ints) -> Ints:
        """The sum of `counts` for each code; 0 for the nodes that have no value."""
        if self.one_per_node:
            return np.concatenate(([0], counts))
        totals = np.bincount(self.codes, weights=counts, minlength=len(self.code_of)).astype(np.int64)
        totals[0] = 0
        return totals

    def shared_totals(self, counts: Ints) -> Ints:
        """For each node, the sum of `counts` over its domain."""
        return counts if self.one_per_node else self.domain_totals(counts)[self.codes]


@derived("name")
def names(nodes: NodeTable) -> tuple[str, ...]:
    return tuple(node.name for node in nodes.all)


def named(nodes: NodeTable, wanted: Iterable[str]) -> Mask:
    mask = np.zeros(len(nodes), dtype=np.bool_)
    mask[[nodes.row_of[name] for name in wanted if name in nodes.row_of]] = True
    return mask


@derived("labels")
def label(nodes: NodeTable, key: str) -> Facet[str]:
    return Facet(node.labels.get(key) for node in nodes.all)


def meeting(nodes: NodeTable, requirement: Requirement) -> Mask:
    values = label(nodes, requirement.key)
    if requirement.operator == "In":
        return values.among(requirement.values)
    if requirement.operator == "NotIn":
        return ~values.among(requirement.values)
    return values.where(requirement.accepts)


@derived("allocatable")
def allocatable(nodes: NodeTable, resource: str) -> Ints:
    return limits(node.allocatable.get(resource, None if resource == PODS else 0) for node in nodes.all)


def limits(amounts: Iterable[int | None]) -> Ints:
    """Amounts as an array, with None for no limit."""
    return np.array([UNLIMITED if each is None else min(each, UNLIMITED) for each in amounts], dtype=np.int64)
