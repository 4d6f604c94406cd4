"""How long a placement of a sandbox has run, and what it has used."""

from dataclasses import dataclass
from datetime import datetime

from django.conf import settings
from django.utils import timezone

from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from cubespec.messages import Consumption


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
        # A node is half trusted, and cannot have run a sandbox before it got it.
        most = (now - (sandbox.placed_at or sandbox.created_at)).total_seconds()
        seconds = min(consumed.milliseconds / 1000, most)
        return Reading(heard_at, seconds, consumed.cpu_milliseconds / 1000, consumed.mebibyte_seconds)
    until = min(now, heard_at + settings.HEARTBEAT_INTERVAL)
    return Reading(until, max(0, (until - (sandbox.running_since or until)).total_seconds()))
