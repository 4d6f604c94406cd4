"""What a change of state leaves in the log and in the metrics."""

import logging
from collections.abc import Sequence
from typing import Any

from django.db import transaction

from apps.common import metrics
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State

LATENCIES: dict[tuple[str, str], str] = {
    (State.PENDING, State.STARTING): "scheduling",
    (State.STARTING, State.RUNNING): "start",
}

log = logging.getLogger("apps.transitions")


def record_moves(sandboxes: Sequence[Sandbox], previous: str, since_queued: Sequence[float]) -> None:
    state = sandboxes[0].state
    metrics.count(f"entered {state}", len(sandboxes))
    if name := LATENCIES.get((previous, state)):
        # A restart on its node has not been through the queue.
        waits = zip(sandboxes, since_queued, strict=True)
        metrics.observe(name, [seconds for it, seconds in waits if name == "scheduling" or not it.restarts])
    if log.isEnabledFor(logging.INFO):
        lines = [
            {"sandbox": it.pk, "project": it.project.name, "node": it.node and it.node.name}
            | {"state": state, "reason": it.reason, "generation": it.generation}
            for it in sandboxes
        ]
        transaction.on_commit(lambda: _write(lines))


def _write(lines: list[dict[str, Any]]) -> None:
    for line in lines:
        log.info("Sandbox %s is %s", line["sandbox"], line["state"], extra=line)
