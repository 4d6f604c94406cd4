"""What people ask of sandboxes."""

import hashlib
import json
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.utils import timezone

from apps.accounts.actions import audit
from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.common.errors import Conflict, Invalid
from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes import admission
from apps.sandboxes.actions import changes
from apps.sandboxes.models import Sandbox
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, HOLDING_ROOM, State
from cubespec.requests import LabelChange, NewSandbox, merge_labels

MAX_IDEMPOTENCY_KEY = 255


def create_sandbox(actor: Actor, request: NewSandbox, idempotency_key: str = "") -> tuple[Sandbox, bool]:
    """Queue a sandbox. The flag is false when an earlier request with this key made it."""
    project = actor.project(request.project)
    actor.require(project, Role.MEMBER)
    if len(idempotency_key) > MAX_IDEMPOTENCY_KEY or not idempotency_key.isprintable():
        raise Invalid({"Idempotency-Key": f"use at most {MAX_IDEMPOTENCY_KEY} printable characters"})
    digest = hashlib.sha256(json.dumps(request.model_dump(mode="json"), sort_keys=True).encode()).hexdigest()
    if earlier := _made_earlier(project, idempotency_key, digest):
        return earlier, False

    sandbox = admission.admit(project, request)
    sandbox.created_by, sandbox.idempotency_key, sandbox.request_digest = actor.name, idempotency_key, digest
    try:
        with transaction.atomic():
            sandbox.save(force_insert=True)
            changes.note(sandbox, "Created", f"Created by {actor.name} from template {sandbox.template}.")
            audit(actor, "create", sandbox, template=sandbox.template.name)
            changes.announce([sandbox])
            schedule_changed.send(Sandbox)
    except IntegrityError:
        if earlier := _made_earlier(project, idempotency_key, digest):
            return earlier, False
        if not (holder := project.sandboxes.exclude(state=State.DELETED).filter(name=sandbox.name).first()):
            raise Conflict("The project, the template or the name changed meanwhile. Try again.") from None
        refusal = Conflict(
            f"name: project {project} already has a sandbox named {sandbox.name} ({holder.state})",
            code="name_in_use",
        )
        refusal.fields = {"name": "already in use"}
        raise refusal from None
    return sandbox, True


def _made_earlier(project: Project, key: str, digest: str) -> Sandbox | None:
    earlier = project.sandboxes.filter(idempotency_key=key).first() if key else None
    if earlier and earlier.request_digest != digest:
        message = f"This Idempotency-Key was used for another request, which made sandbox {earlier}."
        raise Conflict(message, code="idempotency_key_reused")
    return earlier


@transaction.atomic
def extend_sandbox(actor: Actor, sandbox: Sandbox, seconds: float | None) -> Sandbox:
    """Set what is left of its lifetime. One that does not run counts from its next start."""
    actor.require(sandbox.project, Role.MEMBER)
    sandbox, now = changes.locked(sandbox), timezone.now()
    if sandbox.state in (State.TERMINATING, *FINISHED):
        raise Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, so it has no lifetime left to extend.")
    lifetime, expires_at = seconds, sandbox.expires_at if sandbox.state == State.PAUSED else None
    ticking = sandbox.state in (State.RUNNING, State.PAUSING) and not sandbox.is_saved
    if seconds is not None and ticking and sandbox.started_at:
        expires_at = now + timedelta(seconds=seconds)
        lifetime = (expires_at - sandbox.started_at).total_seconds()
    changes.write([sandbox], [{"lifetime": lifetime, "expires_at": expires_at}])
    sandbox.events.filter(reason="Extended").delete()  # Clients that keep one alive would fill its history.
    left = "no end" if seconds is None else f"{seconds:g} s left"
    changes.note(sandbox, "Extended", f"{actor.name} set its lifetime to {left}.")
    audit(actor, "extend", sandbox, lifetime=seconds)
    return sandbox


@transaction.atomic
def label_sandbox(actor: Actor, sandbox: Sandbox, change: LabelChange) -> Sandbox:
    actor.require(sandbox.project, Role.MEMBER)
    sandbox = changes.locked(sandbox)
    try:
        labels = merge_labels(sandbox.labels, change.labels)
    except ValueError as error:
        raise Invalid({"labels": str(error)}) from None
    changes.write([sandbox], [{"labels": labels}])
    if sandbox.node_id and sandbox.state in HOLDING_ROOM:
        note_occupancy_changed([sandbox.node_id])
    schedule_changed.send(Sandbox)
    audit(actor, "label", sandbox, labels=change.labels)
    return sandbox


@transaction.atomic
def delete_sandbox(actor: Actor, sandbox: Sandbox, *, force: bool = False) -> Sandbox:
    """`force` does not wait for a node that is not ready. That node removes the VM when it returns."""
    actor.require(sandbox.project, Role.MEMBER)
    sandbox = changes.locked(sandbox)
    changes.remove(sandbox, "Deleted", f"Deleted by {actor.name}.")
    if force and sandbox.state == State.TERMINATING and sandbox.node and not sandbox.node.ready:
        changes.note(sandbox, "Forced", f"Node {sandbox.node} has not confirmed the teardown.", warning=True)
        changes.move(sandbox, State.DELETED, sandbox.reason, sandbox.message)
    audit(actor, "delete", sandbox, force=force)
    return sandbox


def enter_sandbox(actor: Actor, sandbox: Sandbox, verb: str, **details: object) -> None:
    """Permit and audit reaching into a sandbox."""
    actor.require(sandbox.project, Role.MEMBER)
    if sandbox.state != State.RUNNING:
        why = f" {sandbox.message}" if sandbox.message else ""
        raise Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, not Running.{why}", code="not_running")
    audit(actor, verb, sandbox, **details)
