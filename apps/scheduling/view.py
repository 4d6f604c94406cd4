"""A process's picture of the cluster, brought up to date by reading only the nodes that changed."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling import engine
from apps.scheduling.budgets import standings
from apps.scheduling.models import DisruptionBudget, Profile
from apps.scheduling.workloads import RELATED, as_engine_node, as_workload
from cubespec.resources import CPU, DISK, MEMORY

NODES_IN_A_QUERY = 10_000


class ClusterView:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.forget()

    def forget(self) -> None:
        self.cluster = engine.Cluster()
        self.nodes: dict[str, Node] = {}
        self.profiles: dict[str, engine.Profile] = {}
        # Differs after any change that could help a waiting sandbox.
        self.epoch = object()
        self._revisions: dict[int, tuple[str, int]] = {}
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

    def refresh(self) -> None:
        changed = [self._refresh_nodes(), self._refresh_nominations(), self._refresh_profiles()]
        if any(changed):
            self.epoch = object()

    def load_budgets(self) -> None:
        """Only preemption and drains need them, so they are counted on demand."""
        budgets = standings(DisruptionBudget.objects.select_related("project"))
        self.cluster.set_budgets(standing.budget for standing in budgets.values())

    def note_bound(self, nodes: Iterable[Node]) -> None:
        """Our own bindings, already in the view, raised these nodes' revisions by one."""
        for node in set(nodes):
            name, revision = self._revisions[node.pk]
            self._revisions[node.pk] = name, revision + 1
            self.epoch = object()

    def _refresh_nodes(self) -> bool:
        # Revisions are read before what they cover, so a change in between is only read twice.
        rows = list(
            Node.objects.order_by().values_list(
                "pk", "name", "revision", "used_cpu", "used_memory", "used_disk"
            )
        )
        current = {pk: (name, revision) for pk, name, revision, *_ in rows}
        gone = [self._revisions[pk][0] for pk in self._revisions.keys() - current.keys()]
        for name in gone:
            self._replace_workloads(name, [])
            self.cluster.remove_node(name)
            self.nodes.pop(name, None)
        stale = iter(changed := [pk for pk, seen in current.items() if self._revisions.get(pk) != seen])
        while batch := list(itertools.islice(stale, NODES_IN_A_QUERY)):
            self._reload(batch)
        self._revisions = current
        for _, name, _, *used in rows:
            if (node := self.nodes.get(name)) and used != [node.used_cpu, node.used_memory, node.used_disk]:
                node.used_cpu, node.used_memory, node.used_disk = used
                self.cluster.set_usage(name, dict(zip((CPU, MEMORY, DISK), used, strict=True)))
        return bool(gone or changed)

    def _reload(self, node_ids: list[int]) -> None:
        nodes = {node.pk: node for node in Node.objects.filter(pk__in=node_ids).prefetch_related("taints")}
        workloads: dict[int, list[engine.Workload]] = {pk: [] for pk in nodes}
        held = Sandbox.objects.filter(node__in=list(nodes), state__in=HOLDING_ROOM).order_by("created_at")
        for sandbox in (
            held.prefetch_related("project", "template", "template_version")
            .defer("env", "command")
            .iterator(5000)
        ):
            assert sandbox.node_id
            sandbox.node = nodes[sandbox.node_id]
            workloads[sandbox.node_id].append(as_workload(sandbox))
        for pk, node in nodes.items():
            self.nodes[node.name] = node
            if (updated := as_engine_node(node)) != self.cluster.node(node.name):
                self.cluster.set_node(updated)
            self._replace_workloads(node.name, workloads[pk])

    def _replace_workloads(self, node: str, workloads: list[engine.Workload]) -> None:
        kept = {workload.key for workload in workloads}
        for old in self.cluster.workloads_on(node):
            if old.key not in kept:
                self.cluster.remove_workload(old.key)
        for workload in workloads:
            if workload != self.cluster.workload(workload.key):
                self.cluster.set_workload(workload)

    def _refresh_nominations(self) -> bool:
        nominated = (
            Sandbox.objects.filter(state=State.PENDING).exclude(nominated_node="").select_related(*RELATED)
        )
        workloads = [as_workload(sandbox) for sandbox in nominated]
        for key in list(self.cluster.nominees):
            self.cluster.clear_nomination(key)
        for workload in workloads:
            self.cluster.set_workload(workload)
        before, self._nominations = self._nominations, {it.key: it.nominated_node or "" for it in workloads}
        return before != self._nominations

    def _refresh_profiles(self) -> bool:
        stored = dict(Profile.objects.values_list("name", "spec"))
        if stored == self._stored_profiles:
            return False
        self._stored_profiles, self.profiles = stored, engine.load_profiles(stored)
        return True


shared_view = ClusterView()
