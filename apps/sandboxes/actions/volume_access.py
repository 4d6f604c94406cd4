"""A volume's files are reached through a small sandbox, which ends soon after its last use.

So the volume is placed by the scheduler, the work is charged to its project, and no host reads its disk.
"""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.errors import Missing, parse
from apps.sandboxes import sources
from apps.sandboxes.actions import changes, requests, volumes
from apps.sandboxes.models import Sandbox, Volume, random_word
from apps.sandboxes.owners import VOLUME_ACCESS
from apps.sandboxes.states import State
from cubespec import sizes
from cubespec.requests import NewSandbox
from cubespec.resources import DISK

MOUNT_PATH = "/mnt/volume"
IDLE = timedelta(seconds=60)
RENEWAL = IDLE / 3  # How often one that is in use must be kept.
QUEUE_SECONDS = 120


def sandbox_for(actor: Actor, volume: Volume) -> Sandbox:
    """The sandbox that is returned may not be running yet."""
    assert volume.project
    actor.require(volume.project, Role.MEMBER)
    if (found := _present(volume)) and keep(found.pk):
        return found
    with transaction.atomic():
        volumes.hold_names(volume.project)  # Calls that come together share one.
        if not (current := Volume.objects.filter(pk=volume.pk, deleted=False).first()):
            raise Missing(f"Volume {volume} has been deleted.")
        if (newer := _present(volume)) and newer != found:
            return newer
        owner, version = f"{VOLUME_ACCESS}{volume}", sources.base_template().current
        return requests.create_sandbox(actor, _request(current), owner=owner, version=version)[0]


def _present(volume: Volume) -> Sandbox | None:
    usable = volume.sandboxes.filter(
        owner__startswith=VOLUME_ACCESS, state__in=(State.PENDING, State.STARTING, State.RUNNING)
    )
    return usable.select_related("node").last()


def _request(volume: Volume) -> NewSandbox:
    assert volume.project
    fields = {
        "name": f"volume-{volume.name[:40].rstrip('.-')}-{random_word(8)}",
        "project": volume.project.name,
        "user": "root",
        "mounts": [{"volume": volume.name, "path": MOUNT_PATH}],
        "limits": {DISK: sizes.SMALLEST[DISK]},
        "network": {"offline": True},
        "lifetime": IDLE.total_seconds(),
        "queue_timeout": QUEUE_SECONDS,
        "grace_period": 0,
        # It must follow a volume onto a tainted node, but must not put a new one there.
        "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}] if volume.node_id else [],
    }
    return parse(NewSandbox, fields)


def keep(sandbox_id: str) -> bool:
    """Extend the sandbox's lifetime, unless it is already ending. Most calls write nothing."""
    now = timezone.now()
    if not Sandbox.objects.filter(pk=sandbox_id, expires_at__lt=now + IDLE - RENEWAL).exists():
        return True
    with transaction.atomic():
        if sandbox := changes.lock_one(pk=sandbox_id, state=State.RUNNING, expires_at__gt=timezone.now()):
            assert sandbox.started_at
            lifetime = (now + IDLE - sandbox.started_at).total_seconds()
            changes.write([sandbox], [{"lifetime": lifetime, "expires_at": now + IDLE}])
    return sandbox is not None
