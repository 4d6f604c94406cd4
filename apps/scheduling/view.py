"""A process's picture of the cluster, brought up to date by reading only the nodes that changed."""

import contextlib
import itertools
import threading
from collections.abc import Container, Iterator, Sequence
from typing import Any

from django.db.models import Count, Max, Sum
from django.utils import timezone

from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling import engine
from apps.scheduling.budgets import standings
from apps.scheduling.engine import hints
from apps.scheduling.engine.hints import Change, Kind
from apps.scheduling.engine.model import as_waiting
from apps.scheduling.models import DisruptionBudget, Profile, Share
from apps.scheduling.workloads import as_engine_node, as_occupant, load
from cubespec.resources import CPU, DISK, MEMORY

IN_A_QUERY = 10_000
CLOCK_SECONDS = 0.5


class ClusterView:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.forget()

    def forget(self) -> None:
        self.cluster = engine.Cluster()
        self.nodes: dict[str, Node] = {}
        self.profiles: dict[str, engine.Profile] = {}
        self.epoch = object()  # Differs after any change.
        self._changes: set[Change] = set()
        self._revisions: dict[int, tuple[str, int]] = {}
        self._versions: dict[str, int] = {}  # Of the sandboxes that hold room.
        self._sums: dict[str, Any] = {}
        self._stored_profiles: dict[str, Any] | None = None
        self._nominations: dict[str, str] = {}

    @contextlib.contextmanager
    def fresh(self) -> Iterator[None]:
        """Have the view, up to date, for one thread. After an error it is read anew, not trusted."""
        with self._lock:
            try:
                self.refresh()
                yield
            except BaseException:
                self.forget()
                raise

    def refresh(self, *, with_usage: bool = True) -> None:
        changed = [self._refresh_nodes(with_usage), self._refresh_nominations(), self._refresh_profiles()]
        changed += [self._refresh_shares(), with_usage and self._advance_clock()]
        if any(changed):
            self.epoch = object()

    def take_changes(self) -> set[Change]:
        """What has changed since the last call."""
        changes, self._changes = self._changes, set()
        return changes

    def load_budgets(self) -> None:
        """Only preemption and drains need them, so they are counted on demand."""
        budgets = standings(DisruptionBudget.objects.select_related("project"))
        self.cluster.set_budgets(standing.budget for standing in budgets.values())

    def note_bound(self, bindings: Sequence[tuple[Sandbox, Node]]) -> None:
        """Our own bindings, already in the view, raised their nodes' revisions by one."""
        for pk in {node.pk for _, node in bindings}:
            name, revision = self._revisions[pk]
            self._revisions[pk] = name, revision + 1
            self._sums["revisions"] += 1
            self._changes.add(Change(Kind.ARRIVED, name))
            self.epoch = object()

    def _refresh_nodes(self, with_usage: bool) -> bool:
        # Each of these only rises, unless a node goes, so together they show whether anything has changed.
        sums = Node.objects.aggregate(
            count=Count("pk"), newest=Max("pk"), revisions=Sum("revision", default=0), versions=Sum("version")
        )
        if not with_usage:
            sums["versions"] = self._sums.get("versions")
        if sums == self._sums:
            return False
        # Revisions are read before what they cover, so a change in between is only read twice.
        rows = list(
            Node.objects.order_by().values_list(
                "pk", "name", "revision", "used_cpu", "used_memory", "used_disk"
            )
        )
        current = {pk: (name, revision) for pk, name, revision, *_ in rows}
        gone = [self._revisions[pk][0] for pk in self._revisions.keys() - current.keys()]
        for name in gone:
            self._remove_workloads(name)
            self.cluster.remove_node(name)
            self.nodes.pop(name, None)
            self._changes.add(Change(Kind.NODE))
        stale = iter(changed := [pk for pk, seen in current.items() if self._revisions.get(pk) != seen])
        while batch := list(itertools.islice(stale, IN_A_QUERY)):
            self._reload(batch)
        self._revisions = current
        revisions = sum(revision for _, revision in current.values())
        self._sums = sums | {
            "count": len(current),
            "newest": max(current, default=None),
            "revisions": revisions,
        }
        for _, name, _, *used in rows:
            if (node := self.nodes.get(name)) and used != [node.used_cpu, node.used_memory, node.used_disk]:
                node.used_cpu, node.used_memory, node.used_disk = used
                self.cluster.set_usage(name, dict(zip((CPU, MEMORY, DISK), used, strict=True)))
        return bool(gone or changed)

    def _reload(self, node_ids: list[int]) -> None:
        """Of their sandboxes, only those that have changed are read whole."""
        nodes = {node.pk: node for node in Node.objects.filter(pk__in=node_ids).prefetch_related("taints")}
        held = Sandbox.objects.filter(node__in=list(nodes), state__in=HOLDING_ROOM).order_by("created_at")
        versions = dict(held.values_list("pk", "version"))
        for node in nodes.values():
            self.nodes[node.name] = node
            if (updated := as_engine_node(node)) != (known := self.cluster.node(node.name)):
                self._changes.add(hints.of_node(known, updated))
                self.cluster.set_node(updated)
            self._remove_workloads(node.name, but=versions)
        stale = (pk for pk, version in versions.items() if self._versions.get(pk) != version)
        while batch := list(itertools.islice(stale, IN_A_QUERY)):
            rows = {it.pk: it for it in load(batch)}
            for sandbox in (rows[pk] for pk in batch if pk in rows):
                # One that has changed again since has raised its node's revision too.
                if (workload := as_occupant(sandbox)).node and sandbox.node_id in nodes:
                    self._versions[sandbox.pk] = sandbox.version
                    if workload != (before := self.cluster.workload(workload.key)):
                        self._changes |= hints.of_workload(before, workload)
                        self.cluster.set_workload(workload)

    def _remove_workloads(self, node: str, but: Container[str] = ()) -> None:
        for old in self.cluster.workloads_on(node):
            if old.key not in but:
                self.cluster.remove_workload(old.key)
                self._versions.pop(old.key, None)
                self._changes.add(Change(Kind.LEFT, node))

    def _refresh_nominations(self) -> bool:
        # With the state among the conditions, SQLite would read the whole queue.
        nominated = Sandbox.objects.filter(nominated_node__gt="", ended_at=None).order_by()
        sandboxes = load(ids) if (ids := list(nominated.values_list("pk", flat=True))) else []
        waiting = (as_occupant(it) for it in sandboxes if it.state == State.PENDING)
        workloads = [it for it in waiting if it.nominated_node]
        # One that is being moved holds room on both nodes, so the second has a key of its own.
        workloads += [
            as_waiting(as_occupant(it), key=f"{it.pk} moved", nominated_node=it.nominated_node)
            for it in sandboxes
            if it.state in (State.PAUSING, State.TERMINATING) and it.nominated_node
        ]
        for key in list(self.cluster.nominees):
            self.cluster.clear_nomination(key)
        for workload in workloads:
            self.cluster.set_workload(workload)
        before, self._nominations = self._nominations, {it.key: it.nominated_node or "" for it in workloads}
        self._changes |= {Change(Kind.LEFT, node) for _, node in before.items() ^ self._nominations.items()}
        return before != self._nominations

    def _refresh_profiles(self) -> bool:
        stored = dict(Profile.objects.values_list("name", "spec"))
        if stored == self._stored_profiles:
            return False
        self._stored_profiles, self.profiles = stored, engine.load_profiles(stored)
        self._changes.add(Change(Kind.NODE))
        return True

    def _refresh_shares(self) -> bool:
        rows = Share.objects.order_by().values_list("project__name", "cpu", "memory", "weight", "time_slice")
        shares = {
            name: engine.Share((cpu or 0, memory or 0), weight, time_slice)
            for name, cpu, memory, weight, time_slice in rows
        }
        if shares == self.cluster.ledger.shares:
            return False
        self.cluster.set_shares(shares)
        self._changes.add(Change(Kind.NODE))
        return True

    def _advance_clock(self) -> bool:
        """Returns whether a time slice has ended since the last time."""
        before, now, ledger = self.cluster.now, timezone.now().timestamp(), self.cluster.ledger
        if 0 <= now - before < CLOCK_SECONDS:
            return False
        self.cluster.now = now
        ended = {
            Change(Kind.LEFT, it.node)
            for project, share in ledger.shares.items()
            for it in (ledger.projects.get(project, {}).values() if share.time_slice else ())
            if before < (share.turn_ends(it) or 0) <= now
        }
        self._changes |= ended
        return bool(ended)


shared_view = ClusterView()
