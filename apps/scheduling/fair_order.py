"""The queue's order in a cluster with shares. The engine says whose turn it is."""

import bisect
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from apps.accounts.models import Project
from apps.sandboxes.models import Sandbox
from apps.scheduling import engine
from apps.scheduling.actions.binding import Plan
from apps.scheduling.waiting import Place, Waiting


def in_fair_order(
    cluster: engine.Cluster,
    new: Iterable[Place],
    lines: Mapping[Place, Iterator[Place]],
    rows: Mapping[str, Sandbox | None],
) -> Iterator[Place]:
    """Each project keeps its own order, and its turn is worked out anew after each of its sandboxes.

    `lines` are by their first place. Whatever they yield is in `rows` by then.
    """
    own: dict[int, list[Place]] = defaultdict(list)
    groups: dict[int, list[Iterator[Place]]] = defaultdict(list)
    for place in new:
        own[place.project].append(place)
    for first, line in lines.items():
        groups[first.project].append(line)
    queues = {it: heapq.merge(own[it], *groups[it]) for it in {*own, *groups}}
    heads: list[tuple[tuple[bool, int, bool, float], Place]] = []

    def advance(project: int) -> None:
        if place := next(queues[project], None):
            sandbox = rows[place.pk]
            borrows, priority, used = (
                engine.turn(cluster, sandbox.project.name, sandbox.priority, sandbox.requests)
                if sandbox
                else (False, 0, 0.0)
            )
            heapq.heappush(heads, ((borrows, priority, place.is_unawaited, used), place))

    for project in queues:
        advance(project)
    while heads:
        _, place = heapq.heappop(heads)
        yield place
        advance(place.project)


class Positions:
    """Counts those ahead of a sandbox: its project's earlier ones, and all of the projects that go first."""

    def __init__(self, cluster: engine.Cluster, waiting: Waiting) -> None:
        self._cluster, self._waiting = cluster, waiting
        self._added = Counter[int]()  # By this pass, to each project's line.

    @cached_property
    def _turns(self) -> dict[int, tuple[bool, int, float]]:
        lines = self._waiting.lines
        names = Project.objects.filter(pk__in=list(lines)).values_list("pk", "name")
        return {
            pk: engine.turn(self._cluster, name, -lines[pk][0].negated_priority, None) for pk, name in names
        }

    def added_to(self, plan: Plan, place: Place) -> Plan:
        if not self._cluster.ledger.shares:
            return plan
        sandbox, lines = plan.sandbox, self._waiting.lines
        line = lines.get(place.project, [])
        earlier = bisect.bisect_left(line, place)
        ahead, is_in_line = earlier + self._added[place.project], line[earlier : earlier + 1] == [place]
        self._added[place.project] += bool(plan.wait) - is_in_line
        if not (plan.wait and plan.decision and plan.decision.share_note):
            return plan
        turn = engine.turn(self._cluster, sandbox.project.name, sandbox.priority, None)
        ahead += sum(
            len(lines.get(pk, ())) for pk, it in self._turns.items() if it < turn and pk != place.project
        )
        return replace(plan, wait=plan.wait.with_position(plan.decision.share_note, ahead))
