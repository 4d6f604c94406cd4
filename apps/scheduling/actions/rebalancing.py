"""Empties nodes by moving their sandboxes to the others. The dry run and the move share one plan."""

from django.db import transaction
from pydantic import BaseModel, Field

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.nodes.actions import change_node
from apps.sandboxes.actions import changes, placing, sleeping
from apps.sandboxes.states import State
from apps.scheduling import engine
from apps.scheduling.actions.binding import lock_cluster
from apps.scheduling.engine.moving import moved_bytes
from apps.scheduling.view import ClusterView
from apps.scheduling.what_if import SandboxName
from cubespec.requests import NodeChange
from cubespec.shares import Rebalance


class PlannedMove(BaseModel):
    sandbox: SandboxName
    destination: str


class NodePlan(BaseModel):
    node: str
    moves: list[PlannedMove]
    bytes: int = Field(description="The memory of those that move.")
    obstacle: str | None = Field(description="Why the node cannot be emptied.")


class Rebalancing(BaseModel):
    nodes: list[NodePlan] = Field(
        description="The cheapest to empty first. Those that take others are left out."
    )
    dry_run: bool


def rebalance(actor: Actor, view: ClusterView, request: Rebalance) -> Rebalancing:
    actor.require_operator()

    def plan() -> list[engine.Emptying]:
        view.load_budgets()
        return engine.plan_rebalance(
            view.cluster, view.profiles, most_nodes=request.max_nodes, most_bytes=request.max_bytes
        )

    with view.fresh():
        plans = plan()
        if not request.dry_run and (keys := [key for it in plans for key in it.destinations]):
            with transaction.atomic():
                epoch = view.epoch
                lock_cluster(view, keys, [it.node for it in plans if not it.obstacle])
                plans = plans if view.epoch is epoch else plan()
                for emptying in (it for it in plans if not it.obstacle):
                    _empty(actor, view, emptying, cordons=request.cordon)
    return Rebalancing(nodes=list(map(_described, plans)), dry_run=request.dry_run)


def _empty(actor: Actor, view: ClusterView, plan: engine.Emptying, *, cordons: bool) -> None:
    node, why = view.nodes[plan.node], f"as {actor.name} rebalanced the cluster"
    for sandbox in changes.lock(pk__in=list(plan.destinations), node=node):
        if sandbox.state == State.RUNNING and sandbox.idle_since:
            sleeping.put_to_sleep(sandbox, f", and left {node} {why}")
        elif sandbox.state in (State.RUNNING, State.RESTARTING):
            placing.move_to(sandbox, plan.destinations[sandbox.pk], why)
    audit(actor, "rebalance", node, sandboxes=len(plan.destinations))
    if cordons:
        change_node(actor, node, NodeChange(cordoned=True))


def _described(plan: engine.Emptying) -> NodePlan:
    moves = [
        PlannedMove(sandbox=SandboxName.of(it), destination=plan.destinations[it.key])
        for it in plan.workloads
    ]
    return NodePlan(
        node=plan.node, moves=moves, bytes=moved_bytes(plan.workloads), obstacle=plan.obstacle or None
    )
