"""Preferred affinity and anti-affinity: the workload's own, and others' toward it."""

import numpy as np

from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points
from apps.scheduling.engine.terms import Kind, Term
from apps.scheduling.engine.view.tallies import Holders, Selected, Tally
from cubespec.profiles import ProfileSpec


def inter_pod_affinity(scene: Scene, spec: ProfileSpec) -> Points:
    pulls: list[tuple[Term, Tally]] = [(term, Holders(term)) for term in scene.terms_of_others if term.weight]
    pulls += [
        (term, Selected((term.selector,))) for term in scene.workload.terms if term.kind is Kind.PREFERENCE
    ]
    raw = None
    for term, tally in pulls:
        totals = scene.label(term.topology_key).shared_totals(scene.cluster.census.sums(tally))
        if totals.any():
            pull = scene.of(totals) * float(term.weight)
            raw = pull if raw is None else raw + pull
    if raw is None:
        return None
    lowest, highest = raw.min(), raw.max()
    return np.floor(MAX_SCORE * ((raw - lowest) / (highest - lowest))) if highest > lowest else 0.0
