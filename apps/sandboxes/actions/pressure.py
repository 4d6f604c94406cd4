"""Evicts from a node that is short of memory or disk, in the kubelet's order."""

from django.db import transaction

from apps.nodes.models import Node
from apps.sandboxes.actions import changes, pausing
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from cubespec.messages import Heartbeat
from cubespec.reasons import Reason
from cubespec.resources import DISK, MEMORY, format_amount

NAMES = {MEMORY: "memory", DISK: "disk"}


@transaction.atomic
def relieve_pressure(node: Node, heartbeat: Heartbeat) -> None:
    """One sandbox at a time, and only on a measurement from after the last one left."""
    if not (resource := next((name for name in NAMES if name in heartbeat.pressure), None)):
        return
    held = {
        it.pk: it
        for it in changes.lock(
            node=node, state__in=(State.STARTING, State.RUNNING, State.PAUSING, State.TERMINATING)
        )
    }
    if heartbeat.sandboxes.keys() - held.keys() or any(
        it.state in (State.PAUSING, State.TERMINATING) for it in held.values()
    ):
        return
    used = {pk: usage.get(resource, 0) for pk, usage in heartbeat.sandboxes.items()}

    def rank(sandbox: Sandbox) -> tuple[bool, int, int]:
        excess = used[sandbox.pk] - sandbox.requests.get(resource, 0)
        return excess <= 0, sandbox.priority, -excess

    if victim := min((held[pk] for pk in used), key=rank, default=None):
        usage, request = (
            format_amount(resource, it >> 20 << 20)
            for it in (used[victim.pk], victim.requests.get(resource, 0))
        )
        message = f"Node {node} was low on {NAMES[resource]}. It used {usage}, and requested {request}."
        pausing.evict(victim, Reason.NODE_PRESSURE, message, or_terminate=True)
