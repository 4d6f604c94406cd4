"""Database rows as the engine's plain data."""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from django.utils import timezone

from apps.common.isolation import set_aside_on_error
from apps.nodes.models import Node, Taint
from apps.sandboxes.actions.changes import read_many
from apps.sandboxes.models import Eviction, Sandbox
from apps.sandboxes.states import HOLDING_ROOM, Deadline, State
from apps.scheduling import engine
from apps.scheduling.engine.model import SPARED
from cubespec import placement, sizes
from cubespec.labels import TEMPLATE_HASH
from cubespec.messages import SnapshotState
from cubespec.platforms import Support, VmPlatform
from cubespec.reasons import Reason
from cubespec.requests import Placement
from cubespec.resources import CPU, DISK, MEMORY

# While it is snapshotted, and for a while after its pause has failed, a sandbox is nobody's victim.
ABOVE_ALL = SPARED
# Neither deciding nor binding reads these.
UNREAD = """
    annotations request created_by idempotency_key request_digest env user workdir cpu_request
    memory_request cpu_limit memory_limit disk_limit on_expiry auto_resume paused_retention network
    network_changes public_ports grace_period qos probes quick_exits graceful
    start_failures pauses pause_failures terminate_unless_paused start_by placed_at
    is_pod agent_version private_network idle_after on_idle checkpoint_every checkpoint outputs host_name
    username first_started_at running_since earlier_run_seconds
"""


def load(sandbox_ids: Sequence[str]) -> list[Sandbox]:
    """They become workloads with no further query, unless they wait with volumes or tolerations that end."""
    return read_many(sandbox_ids, UNREAD.split())


@functools.lru_cache(maxsize=4096)
def _placement(stored: str) -> Placement:
    return Placement.model_validate_json(stored)


# Most nodes, and most saved states, have the same as many others, and so share one object.
@functools.lru_cache(maxsize=256)
def _support(stored: str) -> Support:
    return Support.model_validate_json(stored)


@functools.lru_cache(maxsize=256)
def _platform(stored: str) -> VmPlatform:
    return VmPlatform.model_validate_json(stored)


def _volumes(sandbox: Sandbox) -> tuple[tuple[engine.Volume, ...], int]:
    """Where its volumes are, and the disk that those on no node yet will take."""
    if not (names := sandbox.volume_names):
        return (), 0
    if sandbox.node and sandbox.state in HOLDING_ROOM:
        return tuple(engine.Volume(name, sandbox.node.name) for name in sorted(names)), 0
    rows = sandbox.project.volumes.filter(deleted=False, name__in=names).values_list(
        "name", "node__name", "size"
    )
    nodes = {name: node for name, node, _ in rows}
    volumes = tuple(engine.Volume(name, nodes.get(name), exists=name in nodes) for name in sorted(names))
    return volumes, sum(size for _, node, size in rows if not node)


def _siblings(sandbox: Sandbox) -> placement.LabelSelector | None:
    revision = sandbox.labels.get(TEMPLATE_HASH) if sandbox.owner else None
    return (
        placement.LabelSelector.model_validate({"matchLabels": {TEMPLATE_HASH: revision}})
        if revision
        else None
    )


def _unspent(tolerations: tuple[placement.Toleration, ...]) -> tuple[placement.Toleration, ...]:
    """One whose time has run out for some taint would only let a sandbox in to be evicted."""
    if all(it.toleration_seconds is None for it in tolerations):
        return tolerations
    now, taints = timezone.now(), Taint.objects.filter(effect=Taint.Effect.NO_EXECUTE)
    ages = [(as_engine_taint(it), (now - it.added_at).total_seconds()) for it in taints]
    return tuple(
        it
        for it in tolerations
        if (seconds := it.toleration_seconds) is None
        or not any(it.tolerates(taint) and age >= seconds for taint, age in ages)
    )


def as_workload(sandbox: Sandbox) -> engine.Workload:
    rules = _placement(json.dumps(sandbox.placement))
    template = sandbox.template
    tolerations = _unspent(rules.tolerations) if sandbox.state == State.PENDING else rules.tolerations
    is_spared = sandbox.deadline_kind is Deadline.EVICTION_BACKOFF or sandbox.is_being_snapshotted
    is_idle = sandbox.idle_since and sandbox.state in (State.RUNNING, State.PAUSING)
    volumes, new_disk = _volumes(sandbox)
    saved = sandbox.saved
    loaded = saved if saved and not saved.from_disk else None
    platform = loaded and loaded.state.get("platform")
    return engine.Workload(
        key=sandbox.pk,
        name=sandbox.name,
        namespace=sandbox.project.name,
        labels=sandbox.labels,
        requests=sandbox.requests | ({DISK: sandbox.requests.get(DISK, 0) + new_disk} if new_disk else {}),
        vm_memory=sizes.vm_memory(sandbox.limits),
        priority=ABOVE_ALL if is_spared else sandbox.priority,
        preemption_policy=sandbox.preemption_policy,
        scheduler_name=sandbox.scheduler_name,
        required_node=rules.node_name,
        node_selector=rules.node_selector,
        affinity=rules.affinity,
        tolerations=tolerations,
        spread=rules.topology_spread_constraints,
        siblings=_siblings(sandbox),
        volumes=volumes,
        host_ports=rules.host_ports,
        template=sandbox.template_version.key,
        architecture=template.architecture,
        accelerators=(template.accelerator,) if template.accelerator else (),
        platform=loaded.platform if loaded else "",
        saved_platform=_platform(json.dumps(platform)) if platform else None,
        paused_on=saved.node if saved else "",
        is_uploading=bool(saved and saved.held),
        idle_cost=sandbox.unsaved_bytes if is_idle and not is_spared else None,
        avoid_nodes=frozenset(sandbox.avoided_nodes),
        node=sandbox.node.name if sandbox.node and sandbox.state in HOLDING_ROOM else None,
        nominated_node=sandbox.nominated_node or None,
        starting=sandbox.state == State.STARTING,
        terminating=sandbox.state in (State.PAUSING, State.TERMINATING) and not sandbox.is_being_snapshotted,
        start_time=sandbox.started_at.timestamp() if sandbox.started_at else None,
        is_pausable=sandbox.on_eviction == Eviction.PAUSE,
        is_finite=sandbox.lifetime is not None
        or (bool(sandbox.command) and sandbox.restart_policy != "Always"),
        arrived=(sandbox.queued_as_of or sandbox.created_at).timestamp(),
        switch_seconds=sandbox.switch_seconds,
        gang=sandbox.gang,
        reserves=sandbox.reason == Reason.WAITING_FOR_GANG,
    )


def _cached_templates(snapshots: Iterable[dict[str, Any]]) -> dict[str, int]:
    ready = sorted((it["stored_bytes"], it["key"]) for it in snapshots if it["state"] == SnapshotState.READY)
    return {template: size for size, template in ready}


def as_engine_taint(taint: Taint) -> placement.Taint:
    return placement.Taint.model_validate({"key": taint.key, "value": taint.value, "effect": taint.effect})


def as_engine_node(node: Node) -> engine.Node:
    return engine.Node(
        name=node.name,
        labels=node.labels,
        taints=tuple(map(as_engine_taint, node.taints.all())),
        allocatable=node.allocatable
        | ({DISK: max(0, node.allocatable.get(DISK, 0) - node.volume_bytes)} if node.volume_bytes else {}),
        ready=node.ready,
        cordoned=node.cordoned,
        architecture=node.architecture,
        accelerator=node.accelerator,
        platform=node.platform,
        templates=_cached_templates(node.snapshots),
        spares={(it["key"], it["memory"]): it["spares"] for it in node.snapshots if it.get("spares")},
        usage=node.usage,
        max_starting=node.max_starts,
        saturated=node.cpu_saturated,
        max_vm_memory=node.vm_memory_cap,
        support=_support(json.dumps(node.support)) if node.support else None,
    )


def as_occupant(sandbox: Sandbox) -> engine.Workload:
    """As `as_workload`, but a faulty row only holds its room, so that it cannot stop all scheduling."""
    with set_aside_on_error(f"read the rules of sandbox {sandbox.pk}", sandbox=sandbox.pk):
        return as_workload(sandbox)
    return engine.Workload(
        key=sandbox.pk,
        name=sandbox.name,
        namespace=sandbox.project.name,
        requests={CPU: sandbox.cpu_request, MEMORY: sandbox.memory_request},
        vm_memory=sandbox.memory_limit,
        priority=ABOVE_ALL,
        node=sandbox.node.name if sandbox.node and sandbox.state in HOLDING_ROOM else None,
    )
