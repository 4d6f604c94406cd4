from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from apps.accounts import secrets
from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.common import bulk, live
from apps.common.errors import Conflict, Invalid, Missing
from apps.kinds.rows import discard
from apps.kinds.versions import tracked
from apps.kinds.writing import changing, merged_labels
from apps.nodes import health, heartbeats, nudges
from apps.nodes.models import Node, Taint
from apps.nodes.signals import placement_changed
from cubespec import labels, placement
from cubespec.messages import OLDEST_PROTOCOL, PROTOCOL_VERSION, Heartbeat, Registration
from cubespec.requests import NodeChange
from cubespec.resources import STANDARD, Resources


def lock_node(node: Node) -> Node:
    if not (current := Node.objects.select_for_update(no_key=True).filter(pk=node.pk).first()):
        raise Missing(f"There is no node {node.name!r}.")
    return current


def _update(node: Node, *, affects_placement: bool = True, **fields: Any) -> Node:
    """Write to a locked node, and tell whoever listens."""
    fields |= {"version": node.version + 1, "revision": node.revision + affects_placement}
    for name, value in fields.items():
        setattr(node, name, value)
    node.save(update_fields=fields)
    live.touch("node" if affects_placement or "heartbeat_at" not in fields else "heartbeat")
    if affects_placement:
        placement_changed.send(Node)
    return node


def _readiness(node: Node, ready: bool, reason: str) -> dict[str, Any]:
    """The fields for a locked node's new condition, whose taint is set here."""
    if reason != node.reason:
        node.taints.filter(key__in=health.TAINT_FOR_REASON.values()).delete()
        if key := health.TAINT_FOR_REASON.get(reason):
            Taint.objects.create(node=node, key=key, effect=Taint.Effect.NO_EXECUTE)
    changed_at = node.ready_changed_at if ready == node.ready else timezone.now()
    return {"ready": ready, "reason": reason, "ready_changed_at": changed_at}


def _capped(own: Resources, cap: Resources) -> Resources:
    extended = {name: amount for name, amount in cap.items() if name not in STANDARD}
    return extended | {name: min(amount, cap.get(name, amount)) for name, amount in own.items()}


def set_volume_bytes(node: Node, total: int) -> None:
    _update(lock_node(node), volume_bytes=total)


def note_occupancy_changed(node_ids: Iterable[int]) -> None:
    nodes = Node.objects.filter(bulk.among("pk", ids := list(node_ids)))
    if len(ids) > 1:  # In one order, against deadlocks.
        list(nodes.select_for_update(no_key=True).values_list("pk"))
    nodes.update(revision=F("revision") + 1)


def issue_credentials(node: Node, reason: str, **fields: Any) -> str:
    """End a locked node's credentials, and return new ones. It is not ready until it has used them."""
    secret = secrets.generate("cwnode")
    _update(
        node,
        token_digest=secrets.digest(secret),
        gateway="",
        gateway_secret="",
        **fields,
        **_readiness(node, False, reason),
    )
    nudges.send({node.pk: []})
    return secret


@transaction.atomic
def enroll(actor: Actor, name: str) -> str:
    """Issue credentials to a node on the control plane's own machine, new or known."""
    node = lock_node(declare_node(actor, name))
    audit(actor, "enroll", node)
    return issue_credentials(node, "NotRegistered")


@transaction.atomic
def revoke_node(actor: Actor, node: Node) -> Node:
    """End a joined node's credentials. Its sandboxes are then treated as those of a lost node."""
    actor.require_operator()
    if not (node := lock_node(node)).certificate:
        raise Conflict(f"Node {node} has not joined from another machine, so there is nothing to revoke.")
    audit(actor, "revoke", node)
    issue_credentials(node, health.REVOKED)
    return node


def require_protocol(spoken: int) -> None:
    if not OLDEST_PROTOCOL <= spoken <= PROTOCOL_VERSION:
        verdict = (
            "too old. Upgrade it" if spoken < PROTOCOL_VERSION else "too new. Upgrade the control plane first"
        )
        raise Conflict(
            f"The node speaks version {spoken} of the protocol and the control plane version "
            f"{PROTOCOL_VERSION}, so the node is {verdict}.",
            code="protocol",
        )


def _as_authenticated(node: Node) -> Node:
    """Locked, unless its credentials have ended since the request began."""
    if (current := lock_node(node)).token_digest != node.token_digest:
        raise Conflict("The node's credentials have ended.")
    return current


@transaction.atomic
def declare_node(actor: Actor, name: str) -> Node:
    """The node of this name. One that has not joined gets a row, which can be labelled and tainted."""
    actor.require_operator()
    nobodys = secrets.digest(secrets.generate("cwnode"))
    node, new = Node.objects.get_or_create(name=name, defaults={"token_digest": nobodys})
    if new:
        audit(actor, "declare", node)
    return node


@transaction.atomic
def register(node: Node, registration: Registration) -> Node:
    require_protocol(registration.protocol)
    node = _as_authenticated(node)
    standard = {labels.HOSTNAME: node.name[:63], labels.ARCH: registration.architecture, labels.OS: "linux"}
    own = registration.labels | standard
    added_by_operators = {key: value for key, value in node.labels.items() if key not in node.own_labels}
    facts = registration.model_dump(mode="json", exclude={"protocol", "labels"})
    facts["own_allocatable"] = registration.allocatable
    facts["allocatable"] = _capped(registration.allocatable, node.allocatable_cap)
    with tracked(Actor(None, label=f"node {node}"), node):
        return _update(node, labels=own | added_by_operators | standard, own_labels=own, **facts)


@transaction.atomic
def record_heartbeat(node: Node, heartbeat: Heartbeat) -> None:
    if not (node := _as_authenticated(node)).gateway:
        raise Conflict("The node has not registered.")
    heartbeats.record([(node, heartbeat)])


def excuse_silence() -> None:
    """The control plane could not hear its nodes, so they get their time anew."""
    now = timezone.now()
    Node.objects.filter(ready=True, heartbeat_due_at__lt=now).update(
        heartbeat_due_at=now + settings.NODE_GRACE
    )
    Taint.objects.filter(key=health.UNREACHABLE, added_at__lt=now - settings.HEARTBEAT_INTERVAL).update(
        added_at=now
    )


def mark_silent_nodes() -> None:
    silent = Node.objects.filter(ready=True, heartbeat_due_at__lt=timezone.now())
    for pk in list(silent.values_list("pk", flat=True)):
        with transaction.atomic():
            if node := silent.select_for_update(no_key=True).filter(pk=pk).first():
                _update(node, **_readiness(node, False, health.SILENT))


def change_node(actor: Actor, node: Node, change: NodeChange) -> Node:
    with changing(actor, node, details=change.model_dump(mode="json", exclude_unset=True)) as node:
        if change.taints is not None:
            _replace_taints(node, change.taints)
        cordoned = node.cordoned if change.cordoned is None else change.cordoned
        cap = node.allocatable_cap if change.allocatable_cap is None else change.allocatable_cap
        if too_large := [name for name, amount in cap.items() if amount >= 1 << 60]:
            raise Invalid({f"allocatable_cap.{too_large[0]}": "no node can have so much"})
        return _update(
            node,
            labels=merged_labels(node.labels, change.labels),
            cordoned=cordoned,
            drain_started_at=node.drain_started_at if cordoned else None,
            allocatable_cap=cap,
            allocatable=_capped(node.own_allocatable, cap),
        )


def drain_node(actor: Actor, node: Node, *, force: bool = False) -> Node:
    """Cordon it, and mark it as draining. The sweep moves its sandboxes."""
    with changing(actor, node, "drain", {"force": force}) as node:
        return _update(node, cordoned=True, drain_started_at=timezone.now(), drain_forced=force)


@transaction.atomic
def end_drain(node: Node) -> None:
    if (current := lock_node(node)).drain_started_at == node.drain_started_at:
        _update(current, affects_placement=False, drain_started_at=None)


def _replace_taints(node: Node, wanted: Iterable[placement.Taint]) -> None:
    """A taint that stays keeps the time at which it was added. An unready node keeps its own."""
    kept = [
        Taint.objects.update_or_create(
            node=node, key=taint.key, effect=taint.effect, defaults={"value": taint.value}
        )[0].pk
        for taint in wanted
    ]
    own = Q(key=health.TAINT_FOR_REASON.get(node.reason, ""), effect=Taint.Effect.NO_EXECUTE)
    node.taints.exclude(pk__in=kept).exclude(own).delete()


@transaction.atomic
def delete_node(actor: Actor, node: Node) -> None:
    actor.require_operator()
    node = lock_node(node)
    if node.ready and not node.certificate:
        raise Conflict(f"Node {node} is still running. Stop it first.")
    nudges.send({node.pk: []})
    discard(actor, node)
    placement_changed.send(Node)
