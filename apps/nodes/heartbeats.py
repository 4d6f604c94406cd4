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
READ = ("token_digest", "version", "heartbeat_at", "snapshots", "cordoned", "architecture", "accelerator")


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


@transaction.atomic
def record_routine(beats: Mapping[str, Heartbeat]) -> dict[str, Node]:
    """Record those that change nothing but measurements, and return their nodes. Keys are tokens' digests."""
    calm = [digest for digest, it in beats.items() if it.ready and not it.pressure]
    rows = Node.objects.filter(token_digest__in=calm, **UNEVENTFUL).only(*READ, *UNEVENTFUL).order_by()
    # It waits for no lock, so one busy node does not hold up the rest.
    nodes = {
        it.token_digest: it
        for it in rows.select_for_update(no_key=True, skip_locked=True)
        if it.snapshots == snapshots_in(beats[it.token_digest])
    }
    now = timezone.now()
    sample_usage(((node, beats[digest]) for digest, node in nodes.items()), now)
    bulk.update(
        Node,
        [
            {"id": it.pk, "version": it.version + 1, **measurements(beats[key], now)}
            for key, it in nodes.items()
        ],
    )
    live.touch("heartbeat")
    return nodes
