"""Deciding where one workload goes, and checking it against one node. Neither changes the cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from random import Random

import numpy as np

from apps.scheduling.engine import reclaiming
from apps.scheduling.engine.claims import Claim, waits_for
from apps.scheduling.engine.decision import Decision, Objection, Outcome
from apps.scheduling.engine.explanation import explain as write_explanation
from apps.scheduling.engine.explanation import objections
from apps.scheduling.engine.filters import START_LIMIT
from apps.scheduling.engine.filters.node_affinity import CONFLICTING_TERMS
from apps.scheduling.engine.hints import cures
from apps.scheduling.engine.model import IDLE, Workload
from apps.scheduling.engine.moving import find_move
from apps.scheduling.engine.preemption import Eviction, find_eviction
from apps.scheduling.engine.profiles import DEFAULT, Profile
from apps.scheduling.engine.ranking import Ranking
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.verdict import Verdict, summarize
from apps.scheduling.engine.view.cluster import Cluster

_UNSEEDED = Random()


def decide(
    cluster: Cluster,
    workload: Workload,
    profile: Profile = DEFAULT,
    *,
    rng: Random = _UNSEEDED,
    preempt: bool = True,
    explain: bool = False,
) -> Decision:
    """Where the workload goes, whom it evicts, or why it waits. `rng` breaks ties."""
    with _set_aside(cluster, workload):
        verdict = Verdict(Scene(cluster, workload), profile.filters)
        nominated = _nominated_row(cluster, workload)
        chosen = None
        if feasible := np.count_nonzero(verdict.feasible):
            rows = None if feasible == len(cluster.nodes) else np.flatnonzero(verdict.feasible)
            if nominated is not None and verdict.feasible[nominated]:
                # Others were evicted to make this room, so it is used whatever the scores.
                rows = np.array([nominated])
            ranking = Ranking(Scene(cluster, workload, rows), profile)
            chosen = ranking.choose(rng)
            decision = Decision(
                Outcome.PLACED, ranking.name(chosen), warnings=tuple(ranking.warnings), ranking=ranking
            )
        else:
            decision = _without_room(verdict, profile, nominated, rng, preempt)
            decision.cures = cures(verdict, profile) if explain else decision.cures
        if explain:
            decision.explanation = write_explanation(decision, verdict, profile, chosen)
        return decision


def check(cluster: Cluster, workload: Workload, node: str, profile: Profile = DEFAULT) -> list[Objection]:
    """Everything that speaks against this workload on this node; empty when it fits."""
    row = cluster.nodes.row_of.get(node)
    if row is None:
        return [Objection("NodeName", "node(s) did not exist", f"there is no node {node}")]
    with _set_aside(cluster, workload):
        return objections(Verdict(Scene(cluster, workload, np.array([row])), profile.filters), 0)


def _set_aside(cluster: Cluster, workload: Workload) -> AbstractContextManager[None]:
    """A workload that is already placed must not stand in its own way."""
    return _removed(cluster, workload.key) if workload.key in cluster.census.workloads else nullcontext()


@contextmanager
def _removed(cluster: Cluster, key: str) -> Iterator[None]:
    with cluster.trial():
        cluster.remove_workload(key)
        yield


def _nominated_row(cluster: Cluster, workload: Workload) -> int | None:
    name = cluster.nominees.get(workload.key, workload).nominated_node
    return None if name is None else cluster.nodes.row_of.get(name)


def _without_room(
    verdict: Verdict, profile: Profile, nominated: int | None, rng: Random, preempt: bool
) -> Decision:
    scene = verdict.scene
    if not scene.size:
        return Decision(Outcome.UNSCHEDULABLE, message="no nodes available to schedule pods")
    reasons = verdict.reasons()
    summary = summarize(scene.size, reasons)
    if CONFLICTING_TERMS in reasons:
        summary = f"0/{scene.size} nodes are available: {CONFLICTING_TERMS}."
    held = None if nominated is None or _unusable(verdict, nominated) else scene.node(nominated).name

    if START_LIMIT in verdict.stopped_at and verdict.stopped_at[START_LIMIT].any():
        return Decision(Outcome.THROTTLED, message=summary, nominated=held)
    if not preempt:
        return Decision(Outcome.UNSCHEDULABLE, message=summary, nominated=held)
    return _make_room(verdict, profile, summary, held, rng)


def _make_room(verdict: Verdict, profile: Profile, summary: str, held: str | None, rng: Random) -> Decision:
    cluster, workload = verdict.scene.cluster, verdict.scene.workload
    never = f"{summary} preemption: not eligible due to preemptionPolicy=Never."
    if not (workload.may_preempt or IDLE in cluster.census.priorities or cluster.ledger.shares):
        return Decision(Outcome.UNSCHEDULABLE, message=never)
    may_move = (
        bool(profile.spec.max_moved_bytes)
        and workload.may_preempt
        and not (workload.gang or workload.is_uploading)
    )
    leaving = (it for it in cluster.workloads_on(held or "") if it.terminating)
    if any(may_move or waits_for(cluster, workload, it) for it in leaving):
        message = f"{summary} preemption: not eligible due to a terminating pod on the nominated node."
        return Decision(Outcome.AWAITING_VICTIMS, message=message, nominated=held)

    find = reclaiming.find_eviction if cluster.ledger.shares or cluster.ledger.gangs else find_eviction
    eviction = find(verdict, profile, rng)
    if may_move and not isinstance(eviction, Eviction):
        eviction = find_move(verdict, profile, rng) or eviction
    if not isinstance(eviction, Eviction):
        return _refusal(verdict, f"{summary} preemption: {eviction}" if workload.may_preempt else never)
    holding = {workload.key, *(it.key for it in cluster.ledger.holding_against(workload))}
    return Decision(
        Outcome.PREEMPT,
        message=summary,
        nominated=eviction.node,
        victims=eviction.victims,
        budget_violations=eviction.budget_violations,
        displaced=tuple(
            key
            for key, it in cluster.nominees.items()
            if it.nominated_node == eviction.node and key not in holding
        ),
        grounds=eviction.grounds,
        destinations=eviction.destinations,
    )


def _refusal(verdict: Verdict, message: str) -> Decision:
    """Where room is all that it lacks, the message begins with what keeps that from it."""
    scene, note = verdict.scene, ""
    if (scene.cluster.ledger.shares or scene.nominees) and not verdict.incurable().all():
        if any(it.reserves for it in scene.nominees):
            message = f"Room is reserved for a gang that came before it. {message}"
        if scene.cluster.ledger.shares:
            note = Claim(scene.cluster, scene.workload).note()
            message = f"{note}. {message}"
    return Decision(Outcome.UNSCHEDULABLE, message=message, share_note=note)


def _unusable(verdict: Verdict, position: int) -> bool:
    return any(not (each.curable or each.transient) for each in objections(verdict, position))
