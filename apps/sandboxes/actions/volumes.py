"""A volume is bound to a node at its first use. Its row goes only when that node has erased it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from django.db import transaction
from django.db.models import Sum

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.accounts.models import Project
from apps.common import bulk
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


def record_all_volumes(reports: Sequence[tuple[Node, Mapping[str, int]]]) -> dict[int, list[str]]:
    """Take each node's list of its volumes. Returns those that each is to erase, by the node's id."""
    by_id, changed = {node.pk: (node, used) for node, used in reports}, []
    erased, to_erase = defaultdict[int, list[str]](list), defaultdict[int, list[str]](list)
    rows = Volume.objects.filter(bulk.among("node_id", by_id)).order_by("pk")
    for node_id, pk, known, is_deleted in rows.values_list("node", "pk", "used", "deleted"):
        used = by_id[node_id][1]
        changed += [{"id": pk, "used": used[pk]}] if used.get(pk, known) != known else []
        if is_deleted:
            (to_erase if pk in used else erased)[node_id].append(pk)
    if changed:
        with transaction.atomic():
            bulk.update(Volume, changed)
    for node_id, ids in erased.items():
        with transaction.atomic():
            Volume.objects.filter(pk__in=ids).delete()
            _recount(by_id[node_id][0])
    return to_erase


def record_volumes(node: Node, used: Mapping[str, int]) -> list[str]:
    return record_all_volumes([(node, used)])[node.pk]
