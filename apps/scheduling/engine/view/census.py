"""The placed workloads, and the tallies over them that decisions have asked for."""

from collections import Counter, OrderedDict
from collections.abc import Iterable

import numpy as np

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.terms import EVERYONE, Anchor, Labels, Tag, Term, label_tags
from apps.scheduling.engine.view.nodes import NodeTable
from apps.scheduling.engine.view.tallies import Tally, tags_of
from apps.scheduling.engine.view.watchlist import Watchlist

# 80 MB at 5,000 nodes. One that was dropped is counted again, from the workloads it concerns only.
MAX_TALLIES = 2048
# An unread tally is dropped once its upkeep has cost as much as counting it again, but no sooner than this.
MIN_UNREAD_UPDATES = 1000


class _Sums:
    __slots__ = ("max_unread_updates", "read_only", "tally", "unread_updates", "values")

    def __init__(self, tally: Tally, values: Ints, workloads_counted: int) -> None:
        self.tally = tally
        self.unread_updates = 0
        self.max_unread_updates = max(workloads_counted, MIN_UNREAD_UPDATES)
        self.reset(values)

    def reset(self, values: Ints) -> None:
        self.values = values
        self.read_only = values.view()
        self.read_only.flags.writeable = False


class Census:
    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self.namespaces: dict[str, Labels] = {}
        self.workloads: dict[str, Workload] = {}
        self.by_node: dict[str | None, dict[str, Workload]] = {}
        self.priorities: Counter[int] = Counter()
        self._by_tag: dict[Tag, dict[str, Workload]] = {EVERYONE: self.workloads}
        self._sums: OrderedDict[Tally, _Sums] = OrderedDict()
        self._watchers: Watchlist[Tally, _Sums] = Watchlist()
        self._held_terms: Watchlist[Term, Term] = Watchlist()

    def add(self, workload: Workload) -> None:
        tags = tags_of(workload)
        self.by_node.setdefault(workload.node, {})[workload.key] = workload
        self.priorities[workload.standing] += 1
        for tag in tags:
            self._by_tag.setdefault(tag, {})[workload.key] = workload
        for term in workload.terms:
            if term not in self._held_terms:
                self._held_terms.add(term, term, self.narrowest(term.selector.anchors()))
        self._update_sums(workload, tags, 1)

    def remove(self, workload: Workload) -> None:
        tags = tags_of(workload)
        del self.by_node[workload.node][workload.key]
        if not self.by_node[workload.node]:
            del self.by_node[workload.node]
        self.priorities[workload.standing] -= 1
        if not self.priorities[workload.standing]:
            del self.priorities[workload.standing]
        for tag in tags:
            carriers = self._by_tag[tag]
            del carriers[workload.key]
            if not carriers and tag != EVERYONE:
                del self._by_tag[tag]
        for term in workload.terms:
            if term not in self._by_tag:
                self._held_terms.discard(term)
        self._update_sums(workload, tags, -1)

    def append_row(self, node: str) -> None:
        residents = self.by_node.get(node, {}).values()
        for tally, sums in self._sums.items():
            sums.reset(np.append(sums.values, sum(tally.weigh(each, self.namespaces) for each in residents)))

    def delete_row(self, row: int) -> None:
        for sums in self._sums.values():
            sums.reset(np.delete(sums.values, row))

    def set_namespace(self, name: str, labels: Labels) -> None:
        if self.namespaces.get(name, {}) == labels:
            return
        if labels:
            self.namespaces[name] = labels
        else:
            del self.namespaces[name]
        for tally in [tally for tally in self._sums if tally.reads_namespace_labels()]:
            self._drop(tally)

    def sums(self, tally: Tally) -> Ints:
        """The tally for every node, as a live, read-only array."""
        if sums := self._sums.get(tally):
            if 2 * len(self._sums) > MAX_TALLIES:  # The order of use matters only once they may be too many.
                self._sums.move_to_end(sums.tally)
            sums.unread_updates = 0
            return sums.read_only
        anchor = self.narrowest(tally.anchors())
        sums = self._sums[tally] = _Sums(tally, self._count(tally, anchor), self._carriers(anchor))
        self._watchers.add(tally, sums, anchor)
        if len(self._sums) > MAX_TALLIES:
            self._drop(next(iter(self._sums)))
        return sums.read_only

    def terms_selecting(self, workload: Workload) -> list[Term]:
        """The rules of placed workloads that apply to this one."""
        if not self._held_terms:
            return []
        namespace, labels = workload.namespace, workload.labels
        candidates = self._held_terms.watching(label_tags(namespace, labels))
        return [term for term in candidates if term.selector.selects(namespace, labels, self.namespaces)]

    def narrowest(self, anchors: Iterable[Anchor]) -> Anchor:
        return min(anchors, key=self._carriers)

    def _carriers(self, anchor: Anchor) -> int:
        return sum(len(self._by_tag.get(tag, ())) for tag in anchor)

    def _count(self, tally: Tally, anchor: Anchor) -> Ints:
        rows, weights = [], []
        for tag in anchor:
            for workload in self._by_tag.get(tag, {}).values():
                weight = tally.weigh(workload, self.namespaces)
                if weight and workload.node in self.nodes.row_of:
                    rows.append(self.nodes.row_of[workload.node])
                    weights.append(weight)
        values = np.zeros(len(self.nodes), dtype=np.int64)
        np.add.at(values, np.array(rows, dtype=np.int64), np.array(weights, dtype=np.int64))
        return values

    def _update_sums(self, workload: Workload, tags: list[Tag], sign: int) -> None:
        if workload.node in self.nodes.row_of:
            row = self.nodes.row_of[workload.node]
            for sums in self._watchers.watching(tags):
                sums.unread_updates += 1
                if sums.unread_updates > sums.max_unread_updates:
                    self._drop(sums.tally)
                elif weight := sums.tally.weigh(workload, self.namespaces):
                    sums.values[row] += sign * weight

    def _drop(self, tally: Tally) -> None:
        del self._sums[tally]
        self._watchers.discard(tally)
