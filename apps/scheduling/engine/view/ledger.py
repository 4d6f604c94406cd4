"""What each project uses of the cluster, and what each gang holds."""

import itertools
from collections.abc import Iterable, Mapping

from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.shares import NO_SHARE, NOTHING, Amounts, Share, minus, needs_of, plus


def queue_order(workload: Workload) -> tuple[int, float, str]:
    return -workload.priority, workload.arrived, workload.key


def _is_using(workload: Workload) -> bool:
    """One that is leaving or idle stands in nobody's way."""
    return not workload.terminating and workload.idle_cost is None


class Ledger:
    def __init__(self, nominees: Mapping[str, Workload]) -> None:
        self.shares: Mapping[str, Share] = {}
        self.projects: dict[str, dict[str, Workload]] = {}  # Kept only while there are shares.
        self.gangs: dict[str, dict[str, Workload]] = {}  # Without the members that are leaving.
        self._used: dict[str, Amounts] = {}
        self._nominees = nominees
        self._guaranteed: set[str] | None = None

    def set_shares(self, shares: Mapping[str, Share], placed: Iterable[Workload]) -> None:
        self.shares, self.projects, self._used = shares, {}, {}
        for workload in placed if shares else ():
            self.add(workload)
        self.note_change()

    def add(self, workload: Workload) -> None:
        if workload.gang and not workload.terminating:
            self.gangs.setdefault(workload.gang, {})[workload.key] = workload
        if self.shares:
            self.projects.setdefault(name := workload.namespace, {})[workload.key] = workload
            if _is_using(workload):
                self._used[name] = plus(self.used(name), needs_of(workload.requests))

    def remove(self, workload: Workload) -> None:
        if workload.gang and not workload.terminating:
            _take_out(self.gangs, workload.gang, workload.key)
        if self.shares:
            _take_out(self.projects, name := workload.namespace, workload.key)
            if _is_using(workload):
                self._used[name] = minus(self.used(name), needs_of(workload.requests))

    def note_change(self) -> None:
        self._guaranteed = None

    def share(self, project: str) -> Share:
        return self.shares.get(project, NO_SHARE)

    def used(self, project: str) -> Amounts:
        return self._used.get(project, NOTHING)

    def used_with(self, workload: Workload) -> Amounts:
        """What its project will use once this one runs, and the nominees that go before it."""
        used = plus(self.used(workload.namespace), workload.gang_needs or needs_of(workload.requests))
        is_nominee = workload.key in self._nominees
        for other in self._nominees.values():
            if other.namespace == workload.namespace and other.key != workload.key:
                is_ahead = (
                    queue_order(other) < queue_order(workload) if is_nominee else _outranks(other, workload)
                )
                used = plus(used, needs_of(other.requests)) if is_ahead else used
        return used

    def holding_against(self, workload: Workload) -> list[Workload]:
        """The nominees whose room it must leave alone. Between projects, a guarantee goes before priority."""
        others = [it for it in self._nominees.values() if it.key != workload.key]
        if not (self.shares and others):
            return [it for it in others if _outranks(it, workload)]
        guaranteed = self._guaranteed_nominees()
        is_guaranteed = self.share(workload.namespace).covers(self.used_with(workload))
        return [
            it
            for it in others
            if (
                _outranks(it, workload)
                if it.namespace == workload.namespace
                else it.key in guaranteed or (not is_guaranteed and _outranks(it, workload))
            )
        ]

    def _guaranteed_nominees(self) -> set[str]:
        if self._guaranteed is None:
            self._guaranteed, used = set(), dict[str, Amounts]()
            in_order = sorted(self._nominees.values(), key=queue_order)
            for (project, _), alike in itertools.groupby(
                in_order, lambda it: (it.namespace, it.gang or it.key)
            ):
                for member in (members := list(alike)):
                    used[project] = plus(used.get(project) or self.used(project), needs_of(member.requests))
                if self.share(project).covers(used[project]):
                    self._guaranteed.update(it.key for it in members)
        return self._guaranteed


def _outranks(nominee: Workload, workload: Workload) -> bool:
    """A gang's reservation does not hold against equals that came before it."""
    if nominee.reserves and nominee.priority == workload.priority:
        return not workload.arrived or nominee.arrived <= workload.arrived
    return nominee.priority >= workload.priority


def _take_out(groups: dict[str, dict[str, Workload]], name: str, key: str) -> None:
    del groups[name][key]
    if not groups[name]:
        del groups[name]
