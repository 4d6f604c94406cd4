"""How long a placement of a sandbox has run, and what it has used."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from cubespec.messages import Consumption

LARGEST_CLOCK_STEP = timedelta(minutes=15)


@dataclass(frozen=True)
class Reading:
    at: datetime
    seconds: float
    cpu_seconds: float = 0
    mebibyte_seconds: float = 0


def reading_of(sandbox: Sandbox, node: Node) -> Reading:
    """By its node's count, which goes on while the control plane is down, and stops with the node.

    A node of an earlier version does not count, so the clock stands in for it.
    """
    now, told = timezone.now(), sandbox.reported or node.sandbox_consumption.get(sandbox.pk)
    heard_at = now if sandbox.reported else node.heartbeat_at or now
    if told and (consumed := Consumption(*told)).generation == sandbox.generation:
        # A node cannot have run a sandbox before it got it, but our own clock may have been set back.
        placed_for, seconds = now - (sandbox.placed_at or sandbox.created_at), consumed.milliseconds / 1000
        if seconds > (placed_for + LARGEST_CLOCK_STEP).total_seconds():
            seconds = max(0, placed_for.total_seconds())
        return Reading(heard_at, seconds, consumed.cpu_milliseconds / 1000, consumed.mebibyte_seconds)
    until = min(now, heard_at + settings.HEARTBEAT_INTERVAL)
    return Reading(until, max(0, (until - (sandbox.running_since or until)).total_seconds()))
