"""Decides for the waiting members of a gang together: all get a node, or none does."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from random import Random

import numpy as np

from apps.scheduling.engine.decision import Decision, Outcome
from apps.scheduling.engine.explanation import described_victims
from apps.scheduling.engine.hints import ANY_PLACEMENT
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.profiles import DEFAULT, Profile
from apps.scheduling.engine.ranking import Ranking
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scheduler import decide
from apps.scheduling.engine.shares import NOTHING, minus, needs_of, plus
from apps.scheduling.engine.verdict import Verdict
from apps.scheduling.engine.view.cluster import Cluster
from apps.scheduling.engine.view.tallies import Finite
from apps.scheduling.engine.whatif import settle


def decide_gang(cluster: Cluster, members: Sequence[Workload], profile: Profile = DEFAULT) -> list[Decision]:
    """One explained decision for each member. The same cluster always gets the same answer.

    If they fit only after evictions, the first decision names all victims. If they fit only once other work
    has ended, each is nominated, which reserves that room. The cap on concurrent starts does not apply.
    """
    profile, needs = profile.patient, reduce(plus, (needs_of(it.requests) for it in members), NOTHING)
    whole = []
    for member in members:
        whole.append(replace(member, gang_needs=needs, start_time=None))
        needs = minus(needs, needs_of(member.requests))
    with cluster.trial():
        for member in members:
            cluster.clear_nomination(member.key)
        if (free := _in_turn(cluster, whole, profile, preempt=False))[-1].node:
            return free
        forced = _in_turn(cluster, whole, profile, preempt=True)
        if forced[-1].outcome is not Outcome.UNSCHEDULABLE:
            return _after_evictions(forced)
        nodes = _reserve(cluster, whole, profile)
    message = f"Its gang needs room for {len(members)} at once, and there is room for {len(free) - 1}."
    message += " Room is reserved for it as other work ends." if nodes else ""
    refusal = replace(forced[-1], message=f"{message} {forced[-1].message}", share_note="")
    return [_restated(refusal, Outcome.UNSCHEDULABLE, it or None) for it in nodes or [""] * len(members)]


def _in_turn(
    cluster: Cluster, members: Sequence[Workload], profile: Profile, *, preempt: bool
) -> list[Decision]:
    """Up to the first that finds no node."""
    decisions, rng = [], Random(members[0].gang)
    with cluster.trial():
        for member in members:
            decision = decide(cluster, member, profile, rng=rng, preempt=preempt, explain=True)
            decision.ranking = None
            decisions.append(decision)
            if decision.outcome is Outcome.UNSCHEDULABLE:
                break
            if decision.outcome is Outcome.AWAITING_VICTIMS:  # Those that leave its node may not be enough.
                fresh = replace(member, nominated_node=None)
                decision = decisions[-1] = decide(cluster, fresh, profile, rng=rng, explain=True)
                if decision.outcome is Outcome.UNSCHEDULABLE:
                    break
            settle(cluster, member, decision)
    return decisions


def _after_evictions(decisions: list[Decision]) -> list[Decision]:
    message = f"Room is being made for the {len(decisions)} of its gang."
    waiting = [
        _restated(
            replace(it, message=message, victims=(), displaced=()),
            Outcome.AWAITING_VICTIMS,
            it.node or it.nominated,
        )
        for it in decisions
    ]
    if victims := tuple(victim for it in decisions for victim in it.victims):
        first = replace(
            waiting[0],
            victims=victims,
            budget_violations=sum(it.budget_violations for it in decisions),
            displaced=tuple(key for it in decisions for key in it.displaced),
            grounds={key: why for it in decisions for key, why in it.grounds.items()},
        )
        waiting[0] = _restated(first, Outcome.PREEMPT, first.nominated)
    return waiting


def _restated(decision: Decision, outcome: Outcome, nominated: str | None) -> Decision:
    """Advice for one member would mislead, so there is none."""
    decision = replace(decision, outcome=outcome, node=None, nominated=nominated, cures=ANY_PLACEMENT)
    assert decision.explanation
    decision.explanation = decision.explanation | {
        "outcome": outcome.value,
        "node": None,
        "nominated": nominated,
        "message": decision.message,
        "suggestions": [],
        **described_victims(decision),
    }
    return decision


def _reserve(cluster: Cluster, members: Sequence[Workload], profile: Profile) -> list[str]:
    """Free room first, and then room that will be free. Empty if even that is too little."""
    nodes, rng = [], Random(members[0].gang)
    with cluster.trial():
        for member in members:
            node = decide(cluster, member, profile, rng=rng, preempt=False).node
            if not (node := node or _once_work_has_ended(cluster, member, profile, rng)):
                return []
            cluster.bind(replace(member, is_finite=False), node)
            nodes.append(node)
    return nodes


def _once_work_has_ended(cluster: Cluster, member: Workload, profile: Profile, rng: Random) -> str | None:
    later = Scene(cluster, member, gone=lambda tally: cluster.census.sums(Finite(tally)))
    rows = np.flatnonzero(Verdict(later, profile.filters).feasible)
    if cluster.nodes.row_of.get(member.nominated_node or "", -1) in rows:
        return member.nominated_node
    if not len(rows):
        return None
    ranking = Ranking(Scene(cluster, member, rows), profile)
    return ranking.name(ranking.choose(rng))
