"""Volumes: made on paper, bound to a node at their first use, and erased only on that node's word."""

from collections.abc import Iterable, Mapping
from typing import cast

from django.db import transaction
from django.db.models import Sum

from apps.accounts.actions import audit, store
from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.common.errors import Conflict, Invalid, parse
from apps.nodes.actions import set_volume_bytes
from apps.nodes.models import Node
from apps.sandboxes.actions import changes, quotas
from apps.sandboxes.models import Sandbox, Volume
from apps.sandboxes.models.sandbox import VOLUME_ACCESS
from apps.sandboxes.signals import schedule_changed, volume_users
from apps.sandboxes.states import State
from cubespec.quantity import format_bytes
from cubespec.requests import NewVolume


@transaction.atomic
def save_volume(actor: Actor, volume: Volume) -> None:
    """Its size is fixed once it is on a node."""
    if volume.project is None:
        raise Invalid({"project": "is required"})
    actor.require(volume.project, Role.MEMBER)
    parse(NewVolume, {"name": volume.name, "size": volume.size, "labels": volume.labels or {}})
    hold_names(volume.project)
    quotas.hold(volume.project)
    if stored := Volume.objects.select_for_update().filter(pk=volume.pk).first():
        if stored.node_id and stored.size != volume.size:
            raise Invalid(
                {"size": f"volume {volume} is on {stored.node}, and keeps its {format_bytes(stored.size)}"}
            )
        volume.node_id, volume.used, volume.deleted = stored.node_id, stored.used, stored.deleted
    quotas.charge(volume.project, {"disk": volume.size - (stored.size if stored else 0)})
    store(actor, volume)
    _give_to_waiting_pods(volume)


def hold_names(project: Project) -> None:
    """So that a new volume, and a new Pod that names it, cannot miss each other."""
    list(Project.objects.select_for_update(no_key=True).filter(pk=project.pk).values_list("pk"))


def _give_to_waiting_pods(volume: Volume) -> None:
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


@transaction.atomic
def delete_volume(actor: Actor, volume: Volume) -> None:
    assert volume.project
    actor.require(volume.project, Role.MEMBER)
    # Sandboxes are locked before volumes, as when one is bound.
    only_for_access = changes.lock(changes.NOT_DELETED, volumes=volume, owner__startswith=VOLUME_ACCESS)
    for sandbox in only_for_access:
        changes.remove(sandbox, "Deleted", f"{actor.name} deleted its volume.")
    volume = Volume.objects.select_for_update().get(pk=volume.pk)
    others = volume.sandboxes.exclude(state=State.DELETED).exclude(pk__in=[it.pk for it in only_for_access])
    users = list(others.values_list("name", flat=True)[:10])
    users += [
        name for _, names in volume_users.send(Volume, volume=volume) for name in cast(list[str], names)
    ]
    if users:
        raise Conflict(f"Volume {volume} is in use by {', '.join(users)}.", code="in_use")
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
