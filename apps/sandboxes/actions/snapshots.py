"""Named snapshots, and what is done with them: rollback and fork."""

from datetime import timedelta

from django.db import IntegrityError, transaction
from django.utils import timezone

from apps.accounts.actions import audit, check_count, discard
from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.errors import Conflict, Missing
from apps.sandboxes import admission
from apps.sandboxes.actions import changes, pausing, quotas, requests
from apps.sandboxes.models import Sandbox, Snapshot, random_word
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, HOLDING_ROOM, State
from cubespec.requests import Fork, NewSandbox
from cubespec.resources import format_resources

PASSING_FOR = timedelta(minutes=15)
# A fork gets these from its snapshot, or cannot share them with its parent.
NOT_COPIED = {"name", "template", "image", "from_disk", "command", "args", "limits", "mounts", "host_ports"}


@transaction.atomic
def take_snapshot(
    actor: Actor, sandbox: Sandbox, name: str | None = None, *, passing: bool = False
) -> Snapshot:
    """A running sandbox stands still while it is saved, and keeps its place."""
    actor.require(sandbox.project, Role.MEMBER)
    sandbox = changes.locked(sandbox)
    if sandbox.volume_names:
        volumes = ", ".join(sorted(sandbox.volume_names))
        raise Conflict(f"Sandbox {sandbox.name} mounts {volumes}, and a snapshot cannot hold a volume.")
    if not sandbox.saved_state and sandbox.state not in (State.RUNNING, State.PAUSING):
        raise Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, not Running.", code="not_running")
    name = name or f"{sandbox.name[:40].rstrip('.-')}-{random_word(8)}"
    if not passing:  # Its size is not known yet, so the last one may overshoot.
        quotas.charge(sandbox.project, {"disk": sandbox.saved_state.get("bytes") or 1})
        check_count(Snapshot(project=sandbox.project))
    try:
        snapshot = Snapshot.objects.create(
            project=sandbox.project,
            name=name,
            source=sandbox,
            template=sandbox.template,
            template_version=sandbox.template_version,
            inherited={field: getattr(sandbox, field) for field in admission.INHERITED},
            expires_at=timezone.now() + PASSING_FOR if passing else None,
        )
    except IntegrityError:
        raise Conflict(
            f"Project {sandbox.project} already has a snapshot named {name}.", code="name_in_use"
        ) from None
    message = f"{actor.name} asked for {'a fork' if passing else f'the snapshot {name}'}."
    if sandbox.saved_state:
        pausing.fill_snapshot(snapshot, sandbox.saved_state, sandbox.blobs.all())
    elif sandbox.state == State.RUNNING:
        pausing.begin_pause(sandbox, State.RUNNING, "Snapshotting", message)
    audit(actor, "create", snapshot, sandbox=sandbox.pk)
    return snapshot


@transaction.atomic
def keep_snapshot(actor: Actor, snapshot: Snapshot, name: str, *, from_disk: bool) -> None:
    """Give a passing one a name, in place of any that has it. With `from_disk`, its sandboxes boot anew."""
    actor.require(snapshot.project, Role.MEMBER)
    for replaced in snapshot.project.snapshots.filter(name=name).exclude(pk=snapshot.pk):
        discard(actor, replaced)
    snapshot.name, snapshot.expires_at = name, None
    snapshot.saved_state |= {"from_disk": True} if from_disk else {}
    snapshot.save()
    audit(actor, "keep", snapshot)


@transaction.atomic
def delete_snapshot(actor: Actor, snapshot: Snapshot) -> None:
    """Sandboxes that were made from it keep what they need."""
    actor.require(snapshot.project, Role.MEMBER)
    discard(actor, snapshot)


def prune_snapshots() -> None:
    Snapshot.objects.filter(expires_at__lt=timezone.now()).delete()


@transaction.atomic
def roll_back(actor: Actor, sandbox: Sandbox, name: str, *, from_disk: bool = False) -> Sandbox:
    """Replace its memory and disk. A paused sandbox stays paused, and any other is queued."""
    actor.require(sandbox.project, Role.MEMBER)
    sandbox = changes.locked(sandbox)
    snapshot = admission.ready_snapshot(sandbox.project, name)
    if sandbox.state == State.TERMINATING and sandbox.state_after_teardown == State.DELETED:
        raise Missing(f"Sandbox {sandbox.name} is being deleted.")
    if difference := _difference(sandbox, snapshot):
        raise Conflict(
            f"Sandbox {sandbox.name} cannot go back to snapshot {name}: its {difference} not the same."
        )
    message = f"Rolled back to the snapshot {name} by {actor.name}."
    quotas.hold(sandbox.project)
    requests.share_files(snapshot, sandbox)
    changes.write(
        [sandbox],
        [
            {
                "saved_state": snapshot.state_to_start(from_disk=from_disk),
                "exit_code": None,
                "ended_at": None,
                "start_failures": 0,
                **changes.lifetime_left(sandbox),
            }
        ],
    )
    if sandbox.state in HOLDING_ROOM:
        changes.tear_down(sandbox, State.PENDING, "RolledBack", message)
    else:
        changes.note(sandbox, "RolledBack", message)
        if sandbox.state in FINISHED:
            quotas.charge_sandbox(sandbox)
            changes.move(sandbox, State.PENDING, "RolledBack", message, node=None, state_after_teardown="")
        schedule_changed.send(Sandbox)
    audit(actor, "rollback", sandbox, snapshot=name)
    return sandbox


def _difference(sandbox: Sandbox, snapshot: Snapshot) -> str:
    same = {
        "template is": sandbox.template_version_id == snapshot.template_version_id,
        "limits are": sandbox.limits == snapshot.inherited["limits"],
        "main command is": sandbox.command == snapshot.inherited["command"],
        "volumes are": not sandbox.volume_names,
    }
    return next((what for what, equal in same.items() if not equal), "")


@transaction.atomic
def make_forks(actor: Actor, parent: Sandbox, snapshot: Snapshot, fork: Fork) -> list[Sandbox]:
    """All of them or none, from a passing snapshot of their parent, which is then deleted."""
    wish = {name: value for name, value in parent.request.items() if name not in NOT_COPIED}
    wish |= {"snapshot": snapshot.name, "project": parent.project.name, "annotations": parent.annotations}
    wish |= {"network": parent.network, "requests": format_resources(parent.requests)}
    wish |= {"lifetime": fork.lifetime} if fork.lifetime else {}
    wish["labels"] = {} if parent.owner else parent.labels  # A replica's would count it into budgets.
    forks = []
    for _ in range(fork.count):
        name = f"{parent.name[:40].rstrip('.-')}-{random_word(8)}"
        forks.append(requests.create_sandbox(actor, NewSandbox.model_validate(wish | {"name": name}))[0])
    changes.write(forks, [{"qos": parent.qos}] * len(forks))  # It depends on the limits that were stated.
    snapshot.delete()
    return forks
