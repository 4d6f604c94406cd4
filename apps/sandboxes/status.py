"""What has become of a sandbox, in the API's words. Each change is announced as one of these."""

import math
from collections.abc import Collection
from datetime import datetime
from typing import Any

from apps.common.bulk import among
from apps.common.subscriptions import Subscriptions
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State

Status = dict[str, Any]

COPIED = (
    "version",
    "state",
    "restarts",
    "reason",
    "message",
    "suggestion",
    "exit_code",
    "nominated_node",
    "generation",
    "address",
    "lifetime",
    "result_bytes",
)
TIMES = ("started_at", "expires_at", "ended_at", "idle_since")


def _versions(sandbox_ids: list[str]) -> list[tuple[str, Status]]:
    """News that holds only a version. A row that is gone counts as changed."""
    found = dict(Sandbox.objects.filter(among("pk", sandbox_ids)).order_by().values_list("pk", "version"))
    return [(pk, {"version": found.get(pk, math.inf)}) for pk in sandbox_ids]


statuses: Subscriptions[str] = Subscriptions("sandboxes", _versions)


def _text(moment: datetime | None) -> str | None:
    return moment.isoformat().replace("+00:00", "Z") if moment else None


def status_of(sandbox: Sandbox) -> Status:
    return {
        **{name: getattr(sandbox, name) for name in COPIED},
        **{name: _text(getattr(sandbox, name)) for name in TIMES},
        "ready": sandbox.ready,
        "is_uploading": sandbox.is_uploading,
        "node": sandbox.node and sandbox.node.name,
        "saved_bytes": saved.bytes if (saved := sandbox.saved) else None,
    }


def has_left(status: Status, passing: Collection[str]) -> bool:
    """A pause that was asked for is done only when the store has the state."""
    is_unstored = status["is_uploading"] and status["state"] == State.PAUSED and not status["idle_since"]
    return status["state"] not in passing and not (is_unstored and State.PAUSING in passing)
