"""Topology spread constraints that say DoNotSchedule."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from apps.scheduling.engine.arrays import UNLIMITED, Ints, Mask
from apps.scheduling.engine.filters.node_affinity import matching_nodes
from apps.scheduling.engine.filters.taints import barred_by_taints
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.terms import Selector, with_own_labels
from apps.scheduling.engine.view.tallies import Selected
from cubespec.placement import TopologySpreadConstraint

_REASON = "node(s) didn't match pod topology spread constraints"


def topology_spread(scene: Scene) -> Iterator[Rejection]:
    constraints = [each for each in scene.workload.spread if each.when_unsatisfiable == "DoNotSchedule"]
    if not constraints:
        return
    labelled = with_every_key(scene, constraints)
    undecided = np.ones(scene.size, dtype=np.bool_)
    for constraint in constraints:
        # A node is reported for the first constraint that it breaks.
        for rejection in _check(scene, constraint, labelled):
            rejection.nodes &= undecided
            undecided &= ~rejection.nodes
            yield rejection


def with_every_key(scene: Scene, constraints: Sequence[TopologySpreadConstraint]) -> Mask:
    mask = scene.label(constraints[0].topology_key).present
    for constraint in constraints[1:]:
        mask = mask & scene.label(constraint.topology_key).present
    return mask


def counted_nodes(scene: Scene, constraint: TopologySpreadConstraint, labelled: Mask) -> Mask:
    """The nodes of the whole cluster that take part in a constraint."""
    counted = labelled
    if constraint.node_affinity_policy == "Honor":
        matching = matching_nodes(scene.nodes, scene.workload)
        counted = counted if matching is None else counted & matching
    if constraint.node_taints_policy == "Honor":
        counted = counted & ~barred_by_taints(scene.nodes, scene.workload.tolerations)
    return counted


def peers(workload: Workload, constraint: TopologySpreadConstraint) -> Selected:
    """The workloads that a constraint counts. In Kubernetes an empty selector counts none here."""
    selector = constraint.label_selector
    requirements = with_own_labels(selector, workload.labels, constraint.match_label_keys) if selector else ()
    chosen = Selector(requirements, (workload.namespace,) if requirements else ())
    return Selected((chosen,), count_terminating=False)


def _check(scene: Scene, constraint: TopologySpreadConstraint, labelled: Mask) -> Iterator[Rejection]:
    workload, key = scene.workload, constraint.topology_key
    skew = _skew(scene, constraint, counted_nodes(scene, constraint, labelled))

    def amend(text: str, **changes: object) -> Remedy:
        amended = constraint.model_copy(update=changes)
        spread = tuple(amended if each is constraint else each for each in workload.spread)
        return Remedy(text, replace(workload, spread=spread))

    yield Rejection(
        f"{_REASON} (missing required label)",
        ~scene.of(scene.label(key).present),
        detail=lambda at: f"has no label {key}",
        remedy=lambda at: amend(
            f"spread over {key} with ScheduleAnyway", when_unsatisfiable="ScheduleAnyway", min_domains=None
        ),
    )
    yield Rejection(
        _REASON,
        skew > constraint.max_skew,
        curable=True,
        detail=lambda at: f"skew over {key} would be {skew[at]}, at most {constraint.max_skew} allowed",
        remedy=lambda at: amend(f"raise maxSkew over {key} to {skew[at]}", max_skew=int(skew[at])),
        sacrifice=lambda: 1 - constraint.max_skew / np.maximum(skew, constraint.max_skew),
    )


def _skew(scene: Scene, constraint: TopologySpreadConstraint, counted: Mask) -> Ints:
    """How far ahead of the emptiest domain each node's would be, with the workload in it."""
    tally, domains = peers(scene.workload, constraint), scene.label(constraint.topology_key)
    totals = domains.domain_totals(scene.cluster.census.sums(tally) * counted)
    taking_part = totals[domains.occupied(counted)]
    enough_domains = len(taking_part) >= (constraint.min_domains or 1)
    lowest: int | Ints = int(taking_part.min()) if enough_domains else 0
    own = totals[scene.of(domains.codes)]
    if (change := scene.change(tally)) is not None:
        changed = own + change * scene.of(counted)
        if enough_domains:
            # A nominee may lift the emptiest domain past the runner-up.
            runner_up = np.partition(taking_part, 1)[1] if len(taking_part) > 1 else UNLIMITED
            elsewhere = np.where((own == lowest) & scene.of(counted), runner_up, lowest)
            lowest = np.where(scene.of(counted), np.minimum(elsewhere, changed), lowest)
        own = changed
    return own - (lowest - tally.weigh(scene.workload, scene.cluster.census.namespaces))
