"""A decision as JSON of bounded size, whatever the size of the cluster."""

from typing import Any

import numpy as np

from apps.scheduling.engine.decision import Decision, Objection, Outcome
from apps.scheduling.engine.filters import START_LIMIT
from apps.scheduling.engine.profiles import Profile
from apps.scheduling.engine.suggestions import suggest
from apps.scheduling.engine.verdict import Verdict

VERSION = 1
MAX_LEADERS = 5
MAX_VICTIMS = 50
MAX_OBJECTIONS = 5
MAX_TEXT = 300
# Most decisions place their workload and are never read, so those get the smaller sample.
MAX_REJECTED = 10
MAX_REJECTED_WHEN_PLACED = 3


def explain(decision: Decision, verdict: Verdict, profile: Profile, chosen: int | None) -> dict[str, Any]:
    leaders = []
    if (ranking := decision.ranking) and chosen is not None:
        positions = ranking.leaders(chosen, MAX_LEADERS)
        for position, scores in zip(positions, ranking.scores(positions), strict=True):
            leaders.append({"node": ranking.name(position), "total": sum(scores.values()), "scores": scores})
    stuck = decision.outcome is Outcome.UNSCHEDULABLE
    return {
        "version": VERSION,
        "profile": profile.name,
        "outcome": decision.outcome.value,
        "node": decision.node,
        "nominated": decision.nominated,
        "message": decision.message,
        "nodes": verdict.scene.size,
        "feasible": int(np.count_nonzero(verdict.feasible)),
        "funnel": _funnel(verdict),
        "rejected": _sample(verdict, MAX_REJECTED_WHEN_PLACED if decision.node else MAX_REJECTED),
        "leaders": leaders,
        **described_victims(decision),
        "suggestions": [
            {"node": each.node, "changes": [_clip(text) for text in each.changes], "text": _clip(str(each))}
            for each in (suggest(verdict, profile) if stuck else ())
        ],
        "warnings": list(decision.warnings),
    }


def described_victims(decision: Decision) -> dict[str, Any]:
    return {
        "victims": [
            {
                "key": victim.key,
                "name": victim.name,
                "namespace": victim.namespace,
                "priority": victim.priority,
                **({} if victim.idle_cost is None else {"idle": True}),
                **({"reason": it.value} if (it := decision.grounds.get(victim.key)) else {}),
                **({"to": to} if (to := decision.destinations.get(victim.key)) else {}),
            }
            for victim in decision.victims[:MAX_VICTIMS]
        ],
        "victimCount": len(decision.victims),
        "budgetViolations": decision.budget_violations,
    }


def objections(verdict: Verdict, position: int) -> list[Objection]:
    return [
        Objection(
            name,
            rejection.reason,
            _clip(str(rejection.detail(position))) if rejection.detail else "",
            bool(rejection.curable if isinstance(rejection.curable, bool) else rejection.curable[position]),
            transient=name == START_LIMIT,
        )
        for name, rejection in verdict.at(position)
    ]


def _funnel(verdict: Verdict) -> list[dict[str, Any]]:
    steps, left = [], verdict.scene.size
    for name, stopped in verdict.stopped_at.items():
        if count := int(np.count_nonzero(stopped)):
            left -= count
            steps.append(
                {"filter": name, "rejected": count, "remaining": left, "reasons": verdict.reasons_of(name)}
            )
    return steps


def _sample(verdict: Verdict, limit: int) -> list[dict[str, Any]]:
    """Rejected nodes from each filter in turn, beginning with those that got furthest."""
    columns = [np.flatnonzero(stopped)[:limit].tolist() for stopped in reversed(verdict.stopped_at.values())]
    positions = [column[rank] for rank in range(limit) for column in columns if rank < len(column)]
    return [
        {
            "node": verdict.scene.node(position).name,
            "objections": [
                {"filter": each.filter, "reason": each.reason, "detail": each.detail, "curable": each.curable}
                for each in objections(verdict, position)[:MAX_OBJECTIONS]
            ],
        }
        for position in positions[:limit]
    ]


def _clip(text: str) -> str:
    return text if len(text) <= MAX_TEXT else f"{text[: MAX_TEXT - 3]}..."
