"""What the control plane wants of a node, from the rows."""

import math
from collections import defaultdict
from collections.abc import Iterable

from django.conf import settings
from django.db.models import Q

from apps.nodes import health
from apps.nodes.models import Node
from apps.sandboxes.actions import restarts
from apps.sandboxes.models import Sandbox
from apps.sandboxes.saved import STORED_STATE
from apps.sandboxes.states import FINISHED, State
from cubespec import messages
from cubespec.environment import supplied_variables
from cubespec.messages import Goal
from cubespec.placement import Taint, Toleration
from cubespec.reasons import MADE_ROOM, Reason

# One that is moved is left out, since the node that it goes to needs its state from the store.
UPLOADED_BEHIND = set(MADE_ROOM) - {Reason.MOVED}
LEASED_SHARE = 0.2  # Of the time until it is replaced. A worker that is cut off stops it after the rest.
GOALS: dict[str, Goal] = {
    State.STARTING: Goal.START,
    State.RUNNING: Goal.RUN,
    State.RESTARTING: Goal.KEEP_LOGS,
    State.PAUSING: Goal.PAUSE,
    State.PAUSED: Goal.KEEP_LOGS,
    State.TERMINATING: Goal.STOP,
    State.SUCCEEDED: Goal.KEEP_LOGS,
    State.FAILED: Goal.KEEP_LOGS,
}
# Written as two parts, so that each reads only its own rows of the index.
ON_ITS_NODE = Q(state__in=GOALS.keys() - FINISHED) | Q(state__in=FINISHED, result_bytes__isnull=True)


def _goal(state: str, *, is_saved: bool) -> Goal:
    return Goal.STOP if state == State.PAUSING and is_saved else GOALS[state]


def _mounts(sandbox: Sandbox) -> list[messages.MountSpec]:
    specs = {
        it.name: messages.VolumeSpec(id=it.pk, size=it.size, exists=it.used is not None)
        for it in (sandbox.volumes.all() if sandbox.volume_names else ())
    }
    return [messages.MountSpec(**mount | {"volume": specs.get(mount["volume"])}) for mount in sandbox.mounts]


def _replaced_after(sandbox: Sandbox) -> float | None:
    if not restarts.may_start_elsewhere(sandbox):
        return None
    tolerations = [Toleration.model_validate(it) for it in sandbox.placement.get("tolerations", ())]
    tolerated = health.seconds_tolerated(tolerations, Taint(key=health.UNREACHABLE, effect="NoExecute"))
    return None if math.isinf(tolerated) else settings.NODE_GRACE.total_seconds() + max(0, tolerated)


def assignments(node_ids: Iterable[int]) -> dict[int, list[dict[str, object]]]:
    """For each node, the fields of its `Assignment`s."""
    found = defaultdict(list)
    bound = Sandbox.objects.filter(ON_ITS_NODE, node__in=node_ids).order_by()
    columns = "node", "pk", "generation", "state", "saved_state__generation", "ready_at", "idle_since"
    for node, pk, generation, state, saved, ready_at, idle_since, changes in bound.values_list(
        *columns, "network_changes"
    ):
        goal = _goal(state, is_saved=saved == generation)
        found[node].append(
            {
                "id": pk,
                "generation": generation,
                "goal": goal,
                "ready": bool(ready_at),
                "is_idle": bool(idle_since),
                "network_changes": changes,
            }
        )
    return found


def order_for(node: Node, sandbox_id: str) -> messages.Order | None:
    bound = node.sandboxes.select_related("project", "template", "template_version").filter(ON_ITS_NODE)
    if not (sandbox := next(iter(bound.filter(pk=sandbox_id).order_by()), None)):
        return None
    derived = {
        "template": sandbox.template_version.spec(sandbox.template),
        "mounts": _mounts(sandbox),
        "stop_signal": sandbox.template_version.stop_signal,
        "supplied_env": supplied_variables(
            sandbox.pk, sandbox.host_name or sandbox.name, sandbox.template.name
        ),
        "lifecycle": sandbox.request.get("lifecycle", {}),
        "project": sandbox.project.name,
        "host_ports": sandbox.placement.get("host_ports", ()),
    }
    copied = {name: getattr(sandbox, name) for name in messages.SandboxSpec.model_fields.keys() - derived}
    spec = messages.SandboxSpec(**copied | derived)
    is_stopping, saved = sandbox.state == State.TERMINATING, sandbox.saved
    replaced_after = _replaced_after(sandbox)
    return messages.Order(
        id=sandbox.pk,
        generation=sandbox.generation,
        goal=_goal(sandbox.state, is_saved=sandbox.is_saved),
        ready=sandbox.ready,
        network_changes=sandbox.network_changes,
        spec=spec,
        is_idle=bool(sandbox.idle_since),
        saved=STORED_STATE.validate_python(saved.state) if saved and not saved.held else None,
        held=(saved and saved.held) or "",
        saved_on=saved.platform if saved else "",
        from_disk=bool(saved and saved.from_disk),
        pause=sandbox.pauses,
        uploads_behind=(sandbox.reason in UPLOADED_BEHIND and not sandbox.nominated_node)
        or sandbox.is_away_for_idleness,
        keeps_running=sandbox.is_being_snapshotted,
        only_if_idle=sandbox.is_away_for_idleness,
        lease_seconds=replaced_after * LEASED_SHARE if replaced_after and sandbox.checkpoint_every else None,
        grace_seconds=sandbox.grace_period if is_stopping and sandbox.graceful else 0,
        restarts_here=is_stopping and sandbox.state_after_teardown == State.RESTARTING,
        is_last=is_stopping and sandbox.state_after_teardown in FINISHED,
        is_requeued=is_stopping and sandbox.state_after_teardown == State.PENDING,
        replaced_after=replaced_after if node.certificate else None,
        start_replaced_after=settings.NODE_GRACE.total_seconds() if node.certificate else None,
    )
