"""Changes to what was asked of a sandbox, as far as Kubernetes lets one change a Pod."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.accounts.models import Role
from apps.kinds.versions import tracked
from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes import admission
from apps.sandboxes.actions import changes, requests, restarts
from apps.sandboxes.models import Sandbox
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, HOLDING_ROOM, State
from cubespec.reasons import Reason
from cubespec.requests import NewSandbox

IN_PLACE = ("grace_period", "image", "image_pull_policy", "lifetime", "port_names", "tolerations")
AT_ONCE_SECONDS = 0.001


@transaction.atomic
def update_sandbox(actor: Actor, sandbox: Sandbox, request: NewSandbox) -> bool:
    """Take the fields of `IN_PLACE` from the request. Returns whether any differed."""
    actor.require(sandbox.project, Role.MEMBER)
    sandbox, stated = changes.locked(sandbox), request.stored()
    before = sandbox.request
    if not (changed := [name for name in IN_PLACE if before.get(name) != stated.get(name)]):
        return False
    kept = {name: value for name, value in before.items() if name not in IN_PLACE}
    fields: dict[str, Any] = {"request": kept | {name: stated[name] for name in IN_PLACE if name in stated}}
    fields |= {"grace_period": request.grace_period, "placement": request.stored_placement()}
    # Its node takes its grace period, and how long it may be cut off, from the order when this count rises.
    with tracked(actor, sandbox):
        changes.write([sandbox], [fields | {"network_changes": sandbox.network_changes + 1}])
    if sandbox.node_id and sandbox.state in HOLDING_ROOM:
        note_occupancy_changed([sandbox.node_id])
        changes.nudge(sandbox)
    schedule_changed.send(Sandbox)
    if sandbox.state not in FINISHED:
        if "lifetime" in changed:
            requests.extend_sandbox(actor, sandbox, _seconds_left(sandbox, before.get("lifetime"), request))
        if "image" in changed:
            _change_image(actor, changes.locked(sandbox), request)
    audit(actor, "change", sandbox, **{name: stated.get(name) for name in changed})
    return True


def _seconds_left(sandbox: Sandbox, former: float | None, request: NewSandbox) -> float | None:
    """The time that it has already run counts against the new lifetime."""
    if request.lifetime is None:
        return None
    left = changes.lifetime_left(sandbox).get("lifetime", sandbox.lifetime)
    if former is not None and left is not None:
        used = former - left
    elif sandbox.state == State.RUNNING and sandbox.started_at:
        used = (timezone.now() - sandbox.started_at).total_seconds()
    else:
        used = 0
    return max(request.lifetime - used, AT_ONCE_SECONDS)


def _change_image(actor: Actor, sandbox: Sandbox, request: NewSandbox) -> None:
    version = admission.version_for(sandbox.project, request)
    version = requests.stored_version(actor, version, looks_up=request.looks_image_up)
    changes.write([sandbox], [{"next_version": None if version == sandbox.template_version else version}])
    is_unstarted = sandbox.state == State.PENDING and not sandbox.saved_state
    if not sandbox.next_version:
        return
    if is_unstarted or (version.is_ready and sandbox.state in restarts.MAY_CHANGE_IMAGE):
        restarts.change_image(sandbox)
    else:
        when = "it runs again" if version.is_ready else "that is built"
        changes.note(sandbox, Reason.IMAGE_CHANGED, f"It restarts from {version} when {when}.")
