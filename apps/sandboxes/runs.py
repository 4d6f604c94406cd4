"""How long a placement of a sandbox has run, and what it has used."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from cubespec.messages import Consumption
from cubespec.version import FIRST_RELEASE

LARGEST_CLOCK_STEP = timedelta(minutes=15)


@dataclass(frozen=True)
class Reading:
    at: datetime
    seconds: float
    cpu_seconds: float = 0
    mebibyte_seconds: float = 0


def _count_of(sandbox: Sandbox, node: Node) -> Consumption | None:
    """A worker that was killed may report less than its last heartbeat had said."""
    told = (Consumption(*it) for it in (sandbox.reported, node.sandbox_consumption.get(sandbox.pk)) if it)
    return max((it for it in told if it.generation == sandbox.generation), default=None)


def is_count_awaited(sandbox: Sandbox, node: Node) -> bool:
    """Its node counts, but has not told us just now, as while a new worker adopts the VMs."""
    return sandbox.agent_version != FIRST_RELEASE and not _count_of(sandbox, node)


def reading_of(sandbox: Sandbox, node: Node) -> Reading:
    """By its node's count, which goes on while the control plane is down, and stops with the node.

    A node of an earlier version does not count, so the clock stands in for it.
    """
    now = timezone.now()
    heard_at = now if sandbox.reported else node.heartbeat_at or now
    if consumed := _count_of(sandbox, node):
        # A node cannot have run a sandbox before it got it, but our own clock may have been set back.
        placed_for, seconds = now - (sandbox.placed_at or sandbox.created_at), consumed.milliseconds / 1000
        if seconds > (placed_for + LARGEST_CLOCK_STEP).total_seconds():
            seconds = max(0, placed_for.total_seconds())
        return Reading(heard_at, seconds, consumed.cpu_milliseconds / 1000, consumed.mebibyte_seconds)
    until = min(now, heard_at + settings.HEARTBEAT_INTERVAL)
    return Reading(until, max(0, (until - (sandbox.running_since or until)).total_seconds()))
