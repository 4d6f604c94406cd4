"""What heartbeats leave in the database: the routine ones of many nodes are written together."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.common import bulk, live
from apps.nodes.models import Node, UsageSample
from cubespec.messages import Heartbeat
from cubespec.resources import CPU, DISK, MEMORY

SAMPLE_SECONDS = 15
USAGE_RETENTION = timedelta(hours=3)
RECEIVED = "HeartbeatReceived"
USAGE_COLUMNS = {"cpu": CPU, "memory": MEMORY, "disk": DISK}
UNEVENTFUL = {"ready": True, "reason": RECEIVED, "memory_pressure_until": None, "disk_pressure_until": None}
READ = ("token_digest", "version", "heartbeat_at", "snapshots")
READ_FOR_REPLIES = ("allocatable", "cordoned", "architecture", "accelerator")


def measurements(heartbeat: Heartbeat, now: datetime) -> dict[str, Any]:
    """The fields that every heartbeat sets."""
    return {
        "heartbeat_at": now,
        "heartbeat_due_at": now + settings.NODE_GRACE,
        "sandbox_usage": heartbeat.sandboxes,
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


def record_routine(beats: Mapping[str, Heartbeat]) -> dict[str, Node]:
    """Record those that change nothing but measurements, and return their nodes. Keys are tokens' digests."""
    calm = [digest for digest, it in beats.items() if it.ready and not it.pressure]
    rows = Node.objects.filter(bulk.among("token_digest", calm), **UNEVENTFUL).order_by()
    if not rows.exists():  # On SQLite, a stranger would otherwise take the one lock.
        return {}
    with transaction.atomic():
        # It waits for no lock, so one busy node does not hold up the rest.
        rows = rows.select_for_update(no_key=True, skip_locked=True).only(
            *READ, *READ_FOR_REPLIES, *UNEVENTFUL
        )
        pairs = [(node, beats[node.token_digest]) for node in rows]
        routine, now = (
            [(node, it) for node, it in pairs if node.snapshots == snapshots_in(it)],
            timezone.now(),
        )
        sample_usage(routine, now)
        bulk.update(
            Node,
            [{"id": node.pk, "version": node.version + 1, **measurements(it, now)} for node, it in routine],
        )
        live.touch("heartbeat")
    return {node.token_digest: node for node, _ in routine}
