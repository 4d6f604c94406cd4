"""What heartbeats leave in the database: those of many nodes are written together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.common import bulk, live
from apps.nodes import health
from apps.nodes.models import Node, Taint, UsageSample
from apps.nodes.signals import placement_changed
from cubespec.messages import Heartbeat
from cubespec.resources import CPU, DISK, MEMORY

SAMPLE_SECONDS = 15
USAGE_RETENTION = timedelta(hours=3)
RECEIVED = "HeartbeatReceived"
USAGE_COLUMNS = {"cpu": CPU, "memory": MEMORY, "disk": DISK}
PRESSURE_COLUMNS = [column for _, column, _ in health.PRESSURES.values()]
READ = (
    "token_digest",
    "version",
    "revision",
    "heartbeat_at",
    "ready",
    "reason",
    "ready_changed_at",
    "snapshots",
)
READ_FOR_REPLIES = ("allocatable", "cordoned", "architecture", "accelerator")


def measurements(heartbeat: Heartbeat, now: datetime) -> dict[str, Any]:
    """The fields that every heartbeat sets."""
    return {
        "heartbeat_at": now,
        "heartbeat_due_at": now + settings.NODE_GRACE,
        "sandbox_usage": heartbeat.sandboxes,
        "sandbox_consumption": heartbeat.consumed,
        **{f"used_{name}": heartbeat.usage.get(it, 0) for name, it in USAGE_COLUMNS.items()},
    }


def snapshots_in(heartbeat: Heartbeat) -> list[dict[str, Any]]:
    return [snapshot.model_dump(mode="json") for snapshot in heartbeat.snapshots]


def sample_usage(beats: Iterable[tuple[Node, Heartbeat]], now: datetime) -> None:
    """Each node's first heartbeat of a period is kept."""
    period = now.timestamp() // SAMPLE_SECONDS
    rows = [
        {"node_id": node.pk, "at": now, **{name: beat.usage.get(it, 0) for name, it in USAGE_COLUMNS.items()}}
        for node, beat in beats
        if node.heartbeat_at is None or node.heartbeat_at.timestamp() // SAMPLE_SECONDS != period
    ]
    bulk.insert(UsageSample, rows)


def prune_usage() -> None:
    UsageSample.objects.filter(at__lt=timezone.now() - USAGE_RETENTION).delete()


class _TaintChanges:
    def __init__(self) -> None:
        self._removed: dict[str, list[int]] = defaultdict(list)  # The nodes' ids, by the taint's key.
        self._added: list[Taint] = []

    def remove(self, node: Node, *keys: str) -> None:
        for key in keys:
            self._removed[key].append(node.pk)

    def add(self, node: Node, key: str, effect: str) -> None:
        self._added.append(Taint(node=node, key=key, effect=effect))

    def write(self) -> None:
        for key, node_ids in self._removed.items():
            Taint.objects.filter(bulk.among("node_id", node_ids), key=key).delete()
        Taint.objects.bulk_create(self._added, ignore_conflicts=True)


def _readiness(node: Node, heartbeat: Heartbeat, now: datetime, taints: _TaintChanges) -> dict[str, Any]:
    reason = RECEIVED if heartbeat.ready else health.SHUT_DOWN
    if reason != node.reason:
        taints.remove(node, *set(health.TAINT_FOR_REASON.values()))
        if key := health.TAINT_FOR_REASON.get(reason):
            taints.add(node, key, Taint.Effect.NO_EXECUTE)
    changed_at = node.ready_changed_at if heartbeat.ready == node.ready else now
    return {"ready": heartbeat.ready, "reason": reason, "ready_changed_at": changed_at}


def _pressure(node: Node, heartbeat: Heartbeat, now: datetime, taints: _TaintChanges) -> dict[str, Any]:
    """Each lasts a while, so that the evicted do not rush back."""
    fields = {}
    for resource, (_, column, key) in health.PRESSURES.items():
        until = now + settings.PRESSURE_PERIOD if resource in heartbeat.pressure else getattr(node, column)
        fields[column] = until if until and until > now else None
        if fields[column]:
            taints.add(node, key, Taint.Effect.NO_SCHEDULE)
        elif getattr(node, column):
            taints.remove(node, key)
    return fields


def _what_placement_reads(node: Node) -> list[object]:
    return [
        node.reason,
        node.snapshots,
        node.cpu_saturated,
        *(bool(getattr(node, it)) for it in PRESSURE_COLUMNS),
    ]


def record(beats: Sequence[tuple[Node, Heartbeat]]) -> None:
    """Write the heartbeats of locked nodes, in a number of queries that does not grow with theirs."""
    now, taints = timezone.now(), _TaintChanges()
    sample_usage(beats, now)
    rows: dict[bool, list[dict[str, Any]]] = {False: [], True: []}  # By whether they bring news.
    for node, heartbeat in beats:
        before = _what_placement_reads(node)
        routine = {"version": node.version + 1, **measurements(heartbeat, now)}
        routine |= _pressure(node, heartbeat, now, taints)
        news = {"snapshots": snapshots_in(heartbeat), "cpu_saturated": heartbeat.cpu_saturated}
        news |= _readiness(node, heartbeat, now, taints)
        vars(node).update(routine | news)
        is_news = _what_placement_reads(node) != before
        node.revision += is_news
        rows[is_news].append(
            {"id": node.pk, **routine, **(news | {"revision": node.revision} if is_news else {})}
        )
    taints.write()
    for alike in rows.values():
        bulk.update(Node, alike)
    live.touch("node" if rows[True] else "heartbeat")
    if rows[True]:
        placement_changed.send(Node)


def record_routine(beats: Mapping[str, Heartbeat]) -> dict[str, Node]:
    """Record those of registered, unlocked nodes, and return the nodes, by their tokens' digests."""
    rows = Node.objects.filter(bulk.among("token_digest", beats)).exclude(gateway="").order_by()
    if not rows.exists():  # On SQLite, a stranger would otherwise take the one lock.
        return {}
    with transaction.atomic():
        # It waits for no lock, so one busy node does not hold up the rest.
        rows = rows.select_for_update(no_key=True, skip_locked=True)
        nodes = {
            it.token_digest: it
            for it in rows.only(*READ, *READ_FOR_REPLIES, *PRESSURE_COLUMNS, "cpu_saturated")
        }
        record([(node, beats[digest]) for digest, node in nodes.items()])
    return nodes
