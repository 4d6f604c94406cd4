"""A volume is bound to a node at its first use. Its row goes only when that node has erased it."""

from collections.abc import Iterable, Mapping

from django.db import transaction
from django.db.models import Sum

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.accounts.models import Project
from apps.kinds import writing
from apps.nodes.actions import set_volume_bytes
from apps.nodes.models import Node
from apps.sandboxes.actions import changes, quotas
from apps.sandboxes.models import Sandbox, Volume
from apps.sandboxes.owners import VOLUME_ACCESS
from apps.sandboxes.signals import schedule_changed
from apps.sandboxes.states import State
from cubespec.reasons import Reason

save_volume, delete_volume = writing.save, writing.delete


def hold_names(project: Project) -> None:
    """Lock the project, so that a new volume and a new Pod that names it cannot miss each other."""
    quotas.lock_project(project)


def give_to_waiting_pods(volume: Volume) -> None:
    waiting = Sandbox.objects.filter(project=volume.project_id, state=State.PENDING, is_pod=True).order_by()
    ids = [
        pk
        for pk, mounts in waiting.exclude(mounts=[]).values_list("pk", "mounts")
        if any(mount["volume"] == volume.name for mount in mounts)
    ]
    if pods := changes.lock(pk__in=ids, state=State.PENDING) if ids else []:
        volume.sandboxes.add(*pods)
        changes.write(pods, [{}] * len(pods))  # A new version makes the scheduler try each again.
        schedule_changed.send(Volume)


def end_file_access(actor: Actor, volume: Volume) -> None:
    """Remove the sandboxes that run only so that its files can be reached."""
    for sandbox in changes.lock(changes.NOT_DELETED, volumes=volume, owner__startswith=VOLUME_ACCESS):
        changes.remove(sandbox, Reason.DELETED, f"{actor.name} deleted its volume.")


def remove_volume(actor: Actor, volume: Volume) -> None:
    """Delete a locked volume. If it is on a node, its row stays until that node has erased it."""
    audit(actor, "delete", volume)
    if volume.node_id:
        Volume.objects.filter(pk=volume.pk).update(deleted=True)
    else:
        volume.delete()


def bind_volumes(bindings: Iterable[tuple[Sandbox, Node]]) -> None:
    for sandbox, node in bindings:
        if sandbox.volume_names and sandbox.volumes.filter(node=None).update(node=node):
            _recount(node)


def _recount(node: Node) -> None:
    set_volume_bytes(node, node.volumes.aggregate(total=Sum("size", default=0))["total"])


@transaction.atomic
def record_volumes(node: Node, used: Mapping[str, int]) -> list[str]:
    """Take a node's list of its volumes, and answer with those that it is to erase."""
    volumes = list(node.volumes.all())
    changed = [it for it in volumes if it.pk in used and it.used != used[it.pk]]
    for volume in changed:
        volume.used = used[volume.pk]
    Volume.objects.bulk_update(changed, ["used"])
    if erased := [it.pk for it in volumes if it.deleted and it.pk not in used]:
        Volume.objects.filter(pk__in=erased).delete()
        _recount(node)
    return [it.pk for it in volumes if it.deleted and it.pk in used]
