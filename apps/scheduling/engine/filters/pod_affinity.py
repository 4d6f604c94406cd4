"""Required affinity and anti-affinity between workloads, in both directions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.terms import Kind, Term
from apps.scheduling.engine.view.tallies import Holders, Selected


def pod_affinity(scene: Scene) -> Iterator[Rejection]:
    workload, census = scene.workload, scene.cluster.census
    terms = [term for term in workload.terms if term.kind is Kind.AFFINITY]
    if not terms:
        return
    # In Kubernetes only a workload that every term selects satisfies any of them.
    partners = Selected(tuple(term.selector for term in terms))
    keys = sorted({term.topology_key for term in terms})
    # A nominee may never arrive, so it is no partner.
    met = np.logical_and.reduce([scene.count_in_domain(partners, key, nominees=False) > 0 for key in keys])
    if partners.weigh(workload, census.namespaces):
        # The first of a group that wants its own company may go to any node with the labels.
        labelled = [scene.label(key).present for key in keys]
        others = census.sums(partners)[np.logical_or.reduce(labelled)].sum()
        change = scene.change(partners, nominees=False)
        alone = others == 0 if change is None else others + change == 0
        met |= scene.of(np.logical_and.reduce(labelled)) & alone
    wanted = " and ".join(str(term.selector) for term in terms)
    yield Rejection(
        "node(s) didn't match pod affinity rules",
        ~met,
        detail=lambda at: f"needs a sandbox with {wanted} in the same {' and '.join(keys)}",
        remedy=lambda at: _drop(workload, "pod_affinity", f"make the affinity to {wanted} a preference"),
    )


def pod_anti_affinity(scene: Scene) -> Iterator[Rejection]:
    workload = scene.workload
    counts = {
        term: scene.count_in_domain(Selected((term.selector,)), term.topology_key)
        for term in workload.terms
        if term.kind is Kind.ANTI_AFFINITY
    }
    if counts:
        yield _repelled(
            "node(s) didn't match pod anti-affinity rules",
            counts,
            "with",
            lambda at: _drop(workload, "pod_anti_affinity", "make the required anti-affinity a preference"),
        )


def existing_anti_affinity(scene: Scene) -> Iterator[Rejection]:
    workload, namespaces = scene.workload, scene.cluster.census.namespaces
    of_nominees = [
        term
        for nominee in scene.nominees
        for term in nominee.terms
        if term.selector.selects(workload.namespace, workload.labels, namespaces)
    ]
    counts = {
        term: scene.count_in_domain(Holders(term), term.topology_key)
        for term in dict.fromkeys(scene.terms_of_others + of_nominees)
        if term.kind is Kind.ANTI_AFFINITY
    }
    if counts:
        yield _repelled("node(s) didn't satisfy existing pods anti-affinity rules", counts, "refusing")


def _repelled(
    reason: str, counts: dict[Term, Ints], relation: str, remedy: Callable[[int], Remedy] | None = None
) -> Rejection:
    def detail(at: int) -> str:
        term = next(term for term in counts if counts[term][at])
        return f"{counts[term][at]} sandbox(es) {relation} {term.selector} in the same {term.topology_key}"

    nodes = reduce(np.logical_or, (count > 0 for count in counts.values()))
    return Rejection(reason, nodes, curable=True, detail=detail, remedy=remedy)


def _drop(workload: Workload, part: str, text: str) -> Remedy:
    affinity = workload.affinity and workload.affinity.model_copy(update={part: None})
    return Remedy(text, replace(workload, affinity=affinity))
