"""What people ask of sandboxes."""

import hashlib
import json
from datetime import datetime, timedelta

from django.db import IntegrityError, transaction
from django.utils import timezone

from apps.accounts.actors import Actor, username_in
from apps.accounts.audit import audit, audit_use
from apps.accounts.models import Project, Role
from apps.accounts.revocation import cut_if_revoked
from apps.common.errors import Conflict, Forbidden, Invalid, TooLarge
from apps.kinds.writing import changing, merged_labels
from apps.nodes.actions import note_occupancy_changed
from apps.sandboxes import admission, sources
from apps.sandboxes.actions import changes, placing, quotas, stored_states, templates, volumes
from apps.sandboxes.models import Eviction, Sandbox, Snapshot, SourceUse, TemplateVersion
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, HOLDING_ROOM, State
from cubespec.durations import format_duration
from cubespec.network import NetworkPolicy
from cubespec.reasons import Reason
from cubespec.requests import LabelChange, NewSandbox
from cubespec.version import FIRST_RELEASE

MAX_IDEMPOTENCY_KEY = 255
LONGEST_QUEUE = 50_000
NEWER_FIELDS = {
    "from_disk",
    "image_pull_policy",
    "lifecycle",
    "env_from",
    "expand_command",
    "files_from",
    "port_names",
    "private_network",
    "idle_after",
    "on_idle",
    "checkpoint_every",
    "outputs",
}


def create_sandbox(
    actor: Actor,
    request: NewSandbox,
    idempotency_key: str = "",
    *,
    owner: str = "",
    version: TemplateVersion | None = None,
    is_pod: bool = False,
    host_name: str = "",
    gang: str = "",
    queued_as_of: datetime | None = None,
    made_for: str = "",
) -> tuple[Sandbox, bool]:
    """Queue a sandbox. The flag is false when an earlier request with this key made it.

    A controller passes the name of the actor who made the sandbox's owner as `made_for`.
    """
    project = actor.project(request.project)
    actor.require(project, Role.MEMBER)
    if len(idempotency_key) > MAX_IDEMPOTENCY_KEY:
        raise TooLarge({"Idempotency-Key": f"may hold at most {MAX_IDEMPOTENCY_KEY} characters"})
    if not idempotency_key.isprintable():
        raise Invalid({"Idempotency-Key": "use only printable characters"})
    digest = _digest(request)
    if earlier := _made_earlier(project, idempotency_key, digest):
        return earlier, False

    if project.sandboxes.filter(state=State.PENDING).order_by()[LONGEST_QUEUE - 1 :].exists():
        raise Conflict(
            f"Project {project} has {LONGEST_QUEUE} sandboxes waiting, which is the limit.", code="too_many"
        )
    sandbox = admission.admit(project, request, version, is_pod=is_pod)
    sandbox.created_by, sandbox.idempotency_key, sandbox.request_digest = actor.name, idempotency_key, digest
    sandbox.owner, sandbox.host_name, sandbox.gang = owner, host_name, gang
    sandbox.queued_as_of, sandbox.username = queued_as_of, username_in(made_for or actor.name)
    if sandbox.policy.ends_at_eviction:
        sandbox.on_eviction = Eviction.TERMINATE
    if not sandbox.policy.may_be_paused:
        sandbox.idle_after = sandbox.checkpoint_every = None
    source = f"snapshot {request.snapshot}" if request.snapshot else f"template {sandbox.template}"
    try:
        with transaction.atomic():
            if is_pod and sandbox.volume_names:
                volumes.hold_names(project)
            quotas.charge_sandbox(sandbox)
            if not version and (sandbox.awaits_template or request.looks_image_up):
                _await_build(actor, sandbox, request)
            if owner:
                placing.take_over_room(sandbox)
            sandbox.save(force_insert=True)
            _hold_what_it_needs(sandbox, request)
            changes.note(sandbox, Reason.CREATED, f"Created by {owner or actor.name} from {source}.")
            audit(actor, "create", sandbox, template=sandbox.template.name)
            schedule_changed.send(Sandbox)  # First, since the caller waits for what follows from it.
            changes.announce([sandbox])
    except Forbidden:  # What filled the quota may be this very request, sent twice.
        if earlier := _made_earlier(project, idempotency_key, digest):
            return earlier, False
        raise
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


def _digest(request: NewSandbox) -> str:
    # Left out unless they are set, so that a retry across an upgrade has the digest that it had before.
    fields = request.model_dump(mode="json", exclude=NEWER_FIELDS - request.stored().keys())
    if not request.network.rules:
        del fields["network"]["rules"]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def stored_version(actor: Actor, version: TemplateVersion, *, looks_up: bool = False) -> TemplateVersion:
    """One that is not stored yet is built. It is read under a lock, as its build may have ended just now."""
    if looks_up and version.is_ready and sources.stands_for_image(version.template):
        version = templates.look_up_again(actor, version)
    pk = version.pk or templates.first_version(actor, version.template).pk
    return TemplateVersion.objects.select_for_update().get(pk=pk)


def _await_build(actor: Actor, sandbox: Sandbox, request: NewSandbox) -> None:
    version = stored_version(actor, sandbox.template_version, looks_up=request.looks_image_up)
    sandbox.template_version, sandbox.template = version, version.template
    for name, value in admission.program_of(request, version).items():
        setattr(sandbox, name, value)


def _hold_what_it_needs(sandbox: Sandbox, request: NewSandbox) -> None:
    if request.snapshot:
        share_files(admission.ready_snapshot(sandbox.project, request.snapshot), sandbox)
    if names := sandbox.volume_names:
        found = list(sandbox.project.volumes.select_for_update().filter(deleted=False, name__in=names))
        if len(found) < len(names) and not sandbox.is_pod:
            raise Conflict("One of its volumes was deleted meanwhile.")
        sandbox.volumes.set(found)
    _note_sources(sandbox, request)


def _note_sources(sandbox: Sandbox, request: NewSandbox) -> None:
    SourceUse.objects.bulk_create(
        SourceUse(sandbox=sandbox, project=sandbox.project, source=str(it)) for it in request.references
    )


def share_files(snapshot: Snapshot, sandbox: Sandbox) -> None:
    if not (blobs := list(snapshot.blobs.select_for_update(of=["self"], no_key=True).order_by("pk"))):
        raise Conflict(f"Snapshot {snapshot} was deleted meanwhile.")
    stored_states.link_only(sandbox, {it.pk for it in blobs})


def _made_earlier(project: Project, key: str, digest: str) -> Sandbox | None:
    earlier = (
        project.sandboxes.select_related("template").filter(idempotency_key=key).first() if key else None
    )
    if earlier and earlier.request_digest != digest:
        message = f"This Idempotency-Key was used for another request, which made sandbox {earlier}."
        raise Conflict(message, code="idempotency_key_reused")
    return earlier


@transaction.atomic
def extend_sandbox(actor: Actor, sandbox: Sandbox, seconds: float | None) -> Sandbox:
    """Set what is left of its lifetime. One that does not run counts from its next start.

    A paused one is also kept for at least that long.
    """
    actor.require(sandbox.project, Role.MEMBER)
    sandbox, now = changes.locked(sandbox), timezone.now()
    if sandbox.state in (State.TERMINATING, *FINISHED):
        raise Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, so it has no lifetime left to extend.")
    lifetime, expires_at = seconds, sandbox.expires_at if sandbox.state == State.PAUSED else None
    end = None if seconds is None else now + timedelta(seconds=seconds)
    if sandbox.is_asleep:  # Its lifetime runs on.
        expires_at = end
    elif expires_at:
        expires_at = end and max(end, expires_at)
    ticking = sandbox.state in (State.RUNNING, State.PAUSING) and not sandbox.is_saved
    if seconds is not None and ticking and sandbox.started_at:
        expires_at, lifetime = end, (now - sandbox.started_at).total_seconds() + seconds
    changes.write([sandbox], [{"lifetime": lifetime, "expires_at": expires_at}])
    sandbox.events.filter(
        reason=Reason.EXTENDED
    ).delete()  # Clients that keep one alive would fill its history.
    left = "no end" if seconds is None else f"{format_duration(seconds)} left"
    changes.note(sandbox, Reason.EXTENDED, f"{actor.name} set its lifetime to {left}.")
    audit(actor, "extend", sandbox, lifetime=seconds)
    return sandbox


def label_sandbox(actor: Actor, sandbox: Sandbox, change: LabelChange) -> Sandbox:
    with changing(actor, sandbox, "label", {"labels": change.labels}) as sandbox:
        changes.write([sandbox], [{"labels": merged_labels(sandbox.labels, change.labels)}])
        if sandbox.takes_values:  # A file may show its labels.
            changes.revise_order(sandbox)
        if sandbox.node_id and sandbox.state in HOLDING_ROOM:
            note_occupancy_changed([sandbox.node_id])
        schedule_changed.send(Sandbox)
    return sandbox


def annotate_sandbox(actor: Actor, sandbox: Sandbox, annotations: dict[str, str]) -> Sandbox:
    """Replace its annotations with validated ones."""
    with changing(actor, sandbox, "annotate") as sandbox:
        changes.write([sandbox], [{"annotations": annotations}])
        if sandbox.takes_values:
            changes.revise_order(sandbox)
    return sandbox


def change_network(actor: Actor, sandbox: Sandbox, policy: NetworkPolicy) -> Sandbox:
    """Replace its policy. `guest.until_network_changed` waits for its node to enforce it."""
    network = policy.model_dump(mode="json", exclude_defaults=True)
    with changing(actor, sandbox, "change_network", network) as sandbox:
        node = sandbox.node if sandbox.state in HOLDING_ROOM else None
        if policy.rules and node and node.software_version == FIRST_RELEASE:
            raise Conflict(f"Node {node.name} is too old for network rules. Upgrade it first.")
        request = NewSandbox.model_validate(sandbox.request | {"network": policy})
        sandbox.source_uses.all().delete()
        _note_sources(sandbox, request)
        changes.revise_order(sandbox, network=network, takes_values=request.takes_values)
    return sandbox


@transaction.atomic
def abandon_create(actor: Actor, sandbox: Sandbox, why: str) -> None:
    """Delete a sandbox whose caller left before it started. A retry under the same key makes a new one."""
    actor.require(sandbox.project, Role.MEMBER)
    Sandbox.objects.filter(pk=sandbox.pk).update(idempotency_key="")
    if current := changes.lock_one(changes.NOT_DELETED, pk=sandbox.pk):
        changes.remove(current, Reason.ABANDONED, why)


@transaction.atomic
def delete_sandbox(
    actor: Actor, sandbox: Sandbox, *, force: bool = False, grace_period: float | None = None
) -> Sandbox:
    """A Pod gets its grace period and any other sandbox none, unless one is given here.

    `force` allows none, and does not wait for a node that is not ready, which removes the VM when it returns.
    """
    actor.require(sandbox.project, Role.MEMBER)
    sandbox = changes.locked(sandbox)
    version = sandbox.version
    if grace_period and (sandbox.state != State.TERMINATING or grace_period < sandbox.grace_period):
        changes.write([sandbox], [{"grace_period": grace_period}])
        if sandbox.state == State.TERMINATING:
            changes.nudge(sandbox)
    graceful = not force and (sandbox.is_pod if grace_period is None else grace_period > 0)
    changes.remove(sandbox, Reason.DELETED, f"Deleted by {actor.name}.", graceful=graceful)
    if force and sandbox.state == State.TERMINATING and sandbox.node and not sandbox.node.ready:
        changes.note(
            sandbox, Reason.FORCED, f"Node {sandbox.node} has not confirmed the teardown.", warning=True
        )
        changes.move(sandbox, State.DELETED, sandbox.reason, sandbox.message)
    if sandbox.version != version:  # Asking again while it goes is no second delete.
        audit(actor, "delete", sandbox, force=force)
    return sandbox


def enter_sandbox(actor: Actor, sandbox: Sandbox, verb: str, **details: object) -> None:
    """Permit and audit reaching into a sandbox."""
    actor.require(sandbox.project, Role.MEMBER)
    if not sandbox.takes_calls:
        why = f" {sandbox.message}" if sandbox.message else ""
        raise Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, not Running.{why}", code="not_running")
    cut_if_revoked(actor, sandbox.project, Role.MEMBER)
    audit_use(actor, verb, sandbox, **details)


def open_outputs(actor: Actor, sandbox: Sandbox, verb: str, **details: object) -> None:
    """Permit and audit reading the files that a finished sandbox has left."""
    actor.require(sandbox.project, Role.MEMBER)
    cut_if_revoked(actor, sandbox.project, Role.MEMBER)
    audit_use(actor, verb, sandbox, **details)
