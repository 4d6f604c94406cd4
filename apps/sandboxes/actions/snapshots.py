"""Named snapshots, and what is done with them: rollback and fork."""

import math
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.accounts.models import Project, Role
from apps.common.errors import Conflict, Missing
from apps.kinds import writing
from apps.kinds.rows import check_count, discard
from apps.sandboxes import admission
from apps.sandboxes.actions import changes, checkpoints, pausing, quotas, requests
from apps.sandboxes.models import Sandbox, Snapshot, random_word
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import FINISHED, HOLDING_ROOM, PauseFor, State
from cubespec.reasons import Reason
from cubespec.requests import Fork, NewSandbox
from cubespec.resources import format_resources

PASSING_FOR = timedelta(minutes=15)
# A fork gets these from its snapshot, or cannot share them with its parent.
NOT_COPIED = {"name", "template", "image", "from_disk", "command", "args", "limits", "mounts", "host_ports"}

delete_snapshot = writing.delete  # Sandboxes that were made from it keep what they need.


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
    if not passing:
        _charge(sandbox.project, sandbox.saved.bytes if sandbox.saved else 0)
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
    if sandbox.saved:
        pausing.fill_snapshot(snapshot, sandbox.saved)
    elif sandbox.state == State.RUNNING:
        pausing.begin_pause(sandbox, PauseFor.SNAPSHOT, Reason.SNAPSHOTTING, message)
    if not passing:
        audit(actor, "create", snapshot, sandbox=sandbox.pk)
    return snapshot


def _charge(project: Project, size: int) -> None:
    """A running sandbox's size is not known before it is saved, so the last snapshot may overshoot."""
    quotas.charge(project, {"disk": size or 1})
    check_count(Snapshot(project=project))


@transaction.atomic
def check_room_to_keep(actor: Actor, sandbox: Sandbox, name: str | None) -> None:
    """Before a passing snapshot is taken that is to be kept. One that it will replace makes room."""
    actor.require(sandbox.project, Role.MEMBER)
    quotas.hold(sandbox.project)
    sandbox.project.snapshots.filter(name=name).delete()
    _charge(sandbox.project, sandbox.saved.bytes if sandbox.saved else 0)
    transaction.set_rollback(True)


@transaction.atomic
def check_room_to_fork(actor: Actor, parent: Sandbox, fork: Fork) -> None:
    """So that the parent is not stopped and saved for forks that would be refused."""
    actor.require(parent.project, Role.MEMBER)
    quotas.charge_copies(parent, fork.count)


def drop_passing(snapshot: Snapshot) -> None:
    Snapshot.objects.filter(pk=snapshot.pk).exclude(expires_at=None).delete()


@transaction.atomic
def keep_snapshot(actor: Actor, snapshot: Snapshot, name: str, *, from_disk: bool) -> None:
    """Give a passing one a name, in place of any that has it. With `from_disk`, its sandboxes boot anew."""
    actor.require(snapshot.project, Role.MEMBER)
    quotas.hold(snapshot.project)
    if not Snapshot.objects.select_for_update().filter(pk=snapshot.pk).first():
        raise Missing(f"The snapshot {snapshot} has been deleted.")
    for replaced in snapshot.project.snapshots.filter(name=name).exclude(pk=snapshot.pk):
        discard(actor, replaced)
    _charge(snapshot.project, 0)  # Others may have used up the room since it was checked.
    snapshot.name, snapshot.expires_at = name, None
    snapshot.saved_state = snapshot.state_to_start(from_disk=from_disk)
    snapshot.save()
    audit(actor, "create", snapshot, sandbox=snapshot.source_id)


def prune_snapshots() -> None:
    Snapshot.objects.filter(expires_at__lt=timezone.now()).delete()


@transaction.atomic
def roll_back(actor: Actor, sandbox: Sandbox, name: str, *, from_disk: bool = False) -> Sandbox:
    """Replace its memory and disk. A paused sandbox stays paused, and any other is queued."""
    actor.require(sandbox.project, Role.MEMBER)
    sandbox = changes.locked(sandbox)
    snapshot = admission.ready_snapshot(sandbox.project, name)
    if sandbox.is_being_deleted:
        raise Missing(f"Sandbox {sandbox.name} is being deleted.")
    if differing := difference(sandbox, snapshot):
        raise Conflict(
            f"Sandbox {sandbox.name} cannot go back to snapshot {name}: its {differing} not the same."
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
                **checkpoints.forget(sandbox),
                **({} if sandbox.is_asleep else changes.lifetime_left(sandbox)),
            }
        ],
    )
    if sandbox.state in HOLDING_ROOM:
        changes.tear_down(sandbox, State.PENDING, Reason.ROLLED_BACK, message)
    else:
        changes.note(sandbox, Reason.ROLLED_BACK, message)
        if sandbox.state in FINISHED:
            quotas.charge_sandbox(sandbox)
            changes.move(
                sandbox, State.PENDING, Reason.ROLLED_BACK, message, node=None, state_after_teardown=""
            )
        schedule_changed.send(Sandbox)
    audit(actor, "rollback", sandbox, snapshot=name)
    return sandbox


def difference(sandbox: Sandbox, snapshot: Snapshot) -> str:
    """What keeps it from going back to that snapshot."""
    same = {
        "template is": sandbox.template_version_id == snapshot.template_version_id,
        "limits are": sandbox.limits == snapshot.inherited["limits"],
        "main command is": sandbox.command == snapshot.inherited["command"],
        "volumes are": not sandbox.volume_names,
    }
    return next((what for what, equal in same.items() if not equal), "")


def _lifetime_like(parent: Sandbox) -> float | None:
    """What it asked for at first, or more if it has been extended."""
    left = parent.seconds_left
    return None if left is None else max(math.ceil(left), parent.request.get("lifetime") or 1)


@transaction.atomic
def make_forks(actor: Actor, parent: Sandbox, snapshot: Snapshot, fork: Fork) -> list[Sandbox]:
    """All of them or none, from a passing snapshot of their parent, which is then deleted."""
    request = {name: value for name, value in parent.request.items() if name not in NOT_COPIED}
    request |= {"snapshot": snapshot.name, "project": parent.project.name, "annotations": parent.annotations}
    request |= {"network": parent.network, "requests": format_resources(parent.requests)}
    request["lifetime"] = fork.lifetime or _lifetime_like(parent)
    request["labels"] = {} if parent.owner else parent.labels  # A replica's would count it into budgets.
    forks = []
    for _ in range(fork.count):
        name = f"{parent.name[:40].rstrip('.-')}-{random_word(8)}"
        forks.append(requests.create_sandbox(actor, NewSandbox.model_validate(request | {"name": name}))[0])
    changes.write(forks, [{"qos": parent.qos}] * len(forks))  # It depends on the limits that were stated.
    snapshot.delete()
    audit(actor, "fork", parent, count=fork.count)
    return forks
