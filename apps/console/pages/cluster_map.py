"""Each node as bars of CPU and memory, with a segment for each sandbox."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from django.db.models import Count, F
from django.urls import path, reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Project
from apps.common.filters import LabelValue
from apps.console import bars
from apps.console.base import Context
from apps.console.listing import ListPage
from apps.console.pages.queue import QUEUE_ORDER
from apps.console.tags import amount, tone, word
from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from cubespec.labels import validate_key
from cubespec.resources import CPU, MEMORY

COLOURINGS = {"state": _("State"), "priority": _("Priority"), "project": _("Project")}
MEASURES = {"request": _("Requests"), "limit": _("Limits"), "use": _("Measured use")}
COLUMNS = (
    "pk",
    "name",
    "state",
    "priority",
    "priority_class",
    "project",
    "node",
    "nominated_node",
    "cpu_request",
    "memory_request",
    "cpu_limit",
    "memory_limit",
)
THINNEST_PERCENT = 0.8  # So that one that requests nothing can be seen too.
SHOWN_WAITING = 12


class Palette:
    """Gives each sandbox a look, and remembers what the looks stand for."""

    def __init__(self, colouring: str, projects: dict[int, str], priorities: Iterable[int]) -> None:
        self._colouring, self._projects = colouring, projects
        ranked = list(projects) if colouring == "project" else sorted(set(priorities))
        self._ranks = {key: rank for rank, key in enumerate(ranked)}
        self._known: dict[Any, tuple[str, str]] = {}

    def look(self, sandbox: Any) -> str:
        if (key := getattr(sandbox, self._colouring)) not in self._known:
            if self._colouring == "state":
                self._known[key] = tone(key), word(key)
            else:
                label = (
                    self._projects[key]
                    if self._colouring == "project"
                    else f"{sandbox.priority_class} {key}".strip()
                )
                self._known[key] = bars.colour(self._ranks[key]), label
        return self._known[key][0]

    def legend(self) -> list[tuple[str, str]]:
        return [self._known[key] for key in sorted(self._known)]


class ClusterMap(ListPage):
    template, section = "console/map.html", "map"
    kinds = ("sandbox", "node", "heartbeat")
    size = 24
    group_problem = ""

    def context(self) -> Context:
        self._measure = self.asked("measure") if self.asked("measure") in MEASURES else "request"
        self._projects = dict(self.visible(Project).order_by("pk").values_list("pk", "name"))
        self._link = reverse("sandbox", args=["_"]).replace("_", "{}")
        page = self.sliced(self._nodes())
        held = self._occupants(page.rows)
        own = [it for each in held.values() for it in each if it.project in self._projects]
        colouring = self.asked("colour") if self.asked("colour") in COLOURINGS else "state"
        self._palette = Palette(colouring, self._projects, (it.priority for it in own))
        cards = [self._card(node, held[node.pk]) for node in page]
        waiting = self.visible(Sandbox).filter(state=State.PENDING)
        return super().context() | {
            "page": page,
            "groups": [
                (value, list(same))
                for value, same in groupby(cards, lambda it: getattr(it["node"], "group", None))
            ],
            "legend": self._palette.legend(),
            "has_others": len(own) < sum(map(len, held.values())),
            "colourings": COLOURINGS,
            "measures": MEASURES,
            "label_keys": sorted({key for node in page for key in node.labels}),
            "waiting": waiting.order_by(*QUEUE_ORDER)[:SHOWN_WAITING],
            "waiting_count": waiting.aggregate(count=Count("*"))["count"],
        }

    def _nodes(self) -> Any:
        nodes = self.selected(Node.objects.filter(name__icontains=self.asked("q"))).prefetch_related("taints")
        if key := self.asked("group"):
            try:
                return nodes.annotate(group=LabelValue(validate_key(key))).order_by(
                    F("group").asc(nulls_last=True), "name"
                )
            except ValueError as error:
                self.group_problem = str(error)
        return nodes

    def _occupants(self, nodes: list[Node]) -> dict[int, list[Any]]:
        """Those that hold room, and then those for which room is being made."""
        ids, held = {node.name: node.pk for node in nodes}, defaultdict(list)
        rows = Sandbox.objects.order_by().values_list(*COLUMNS, "placed_at", named=True)
        for sandbox in sorted(
            rows.filter(node__in=ids.values(), state__in=HOLDING_ROOM),
            key=lambda it: (it.placed_at, it.pk),
        ):
            held[sandbox.node].append(sandbox)
        for sandbox in rows.filter(state=State.PENDING, nominated_node__in=ids):
            held[ids[sandbox.nominated_node]].append(sandbox)
        return held

    def _card(self, node: Node, sandboxes: list[Any]) -> dict[str, Any]:
        placed = sum(it.state != State.PENDING for it in sandboxes)
        return {
            "node": node,
            "count": placed,
            "bars": [self._bar(node, sandboxes, it) for it in (CPU, MEMORY)],
        }

    def _bar(self, node: Node, sandboxes: list[Any], resource: str) -> dict[str, Any]:
        segments, others, total = [], 0, 0
        for sandbox in sandboxes:
            if self._measure == "use":
                value = node.sandbox_usage.get(sandbox.pk, {}).get(resource, 0)
            else:
                value = getattr(sandbox, f"{resource}_{self._measure}")
            is_coming = sandbox.state == State.PENDING
            total += 0 if is_coming else value
            if sandbox.project in self._projects:
                look = self._palette.look(sandbox) + (
                    " coming"
                    if is_coming
                    else " going"
                    if sandbox.state in (State.PAUSING, State.TERMINATING)
                    else ""
                )
                title = f"{sandbox.name} · {amount(value, resource)}"
                segments.append(
                    bars.Segment(
                        f"{resource}-{sandbox.pk}",
                        value,
                        look,
                        title,
                        self._link.format(sandbox.pk),
                        "" if is_coming else sandbox.name,
                    )
                )
            elif not is_coming:
                others += value
        if others:
            segments.insert(0, bars.Segment("", others, "quiet", gettext("Other projects")))
        whole = node.allocatable.get(resource, 0)
        return {
            "resource": resource,
            "total": total,
            "whole": whole,
            "svg": bars.stacked(segments, whole, least=THINNEST_PERCENT),
        }


urls = [path("nodes/", ClusterMap.as_view(), name="map")]
