"""The node selector and required node affinity."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apps.scheduling.engine.arrays import Mask
from apps.scheduling.engine.model import Node, Workload
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import NodeTable, derived, meeting, named
from cubespec.labels import Requirement
from cubespec.placement import NodeSelector, NodeSelectorTerm

CONFLICTING_TERMS = "pod affinity terms conflict"


def named_nodes(scene: Scene) -> Iterator[Rejection]:
    """When every term names its nodes, Kubernetes sets the others aside first, in other words."""
    required = _required(scene.workload)
    if required is None:
        return
    wanted: set[str] = set()
    for term in required.node_selector_terms:
        names = {field.values[0] for field in term.match_fields if field.operator == "In"}
        if not names:
            return
        if len(names) == 1:
            wanted |= names
    yield Rejection(
        "node(s) didn't satisfy plugin(s) [NodeAffinity]" if wanted else CONFLICTING_TERMS,
        ~scene.of(named(scene.nodes, wanted)),
        remedy=lambda at: _drop_affinity(scene.workload),
    )


def node_affinity(scene: Scene) -> Iterator[Rejection]:
    workload = scene.workload
    matching = matching_nodes(scene.nodes, workload)
    if matching is None:
        return

    def lacking(at: int) -> dict[str, str]:
        labels = scene.node(at).labels
        return {key: value for key, value in workload.node_selector.items() if labels.get(key) != value}

    def unmet(at: int) -> str:
        return ",".join(f"{key}={value}" for key, value in lacking(at).items())

    def relax(at: int) -> Remedy:
        if not (dropped := lacking(at)):
            return _drop_affinity(workload)
        kept = {key: value for key, value in workload.node_selector.items() if key not in dropped}
        return Remedy(f"drop {unmet(at)} from the node selector", replace(workload, node_selector=kept))

    yield Rejection(
        "node(s) didn't match Pod's node affinity/selector",
        ~scene.of(matching),
        detail=lambda at: f"needs {unmet(at) or _unmet_terms(workload, scene.node(at))}",
        remedy=relax,
    )


def matching_nodes(nodes: NodeTable, workload: Workload) -> Mask | None:
    """The nodes that the workload selects; None if it does not choose."""
    required = _required(workload)
    if required is None and not workload.node_selector:
        return None
    return _matching(nodes, frozenset(workload.node_selector.items()), required)


@derived("labels")
def selected_by(nodes: NodeTable, selector: NodeSelector) -> Mask:
    mask = np.zeros(len(nodes), dtype=np.bool_)
    for term in selector.node_selector_terms:
        mask |= selected_by_term(nodes, term)
    return mask


def selected_by_term(nodes: NodeTable, term: NodeSelectorTerm) -> Mask:
    mask = np.full(len(nodes), bool(term.match_expressions or term.match_fields))
    for expression in term.match_expressions:
        mask &= meeting(nodes, expression.requirement())
    for field in term.match_fields:
        mask &= named(nodes, field.values) == (field.operator == "In")
    return mask


@derived("labels")
def _matching(nodes: NodeTable, labels: frozenset[tuple[str, str]], required: NodeSelector | None) -> Mask:
    mask = np.ones(len(nodes), dtype=np.bool_)
    for key, value in labels:
        mask &= meeting(nodes, Requirement(key, "In", (value,)))
    return mask & selected_by(nodes, required) if required else mask


def _required(workload: Workload) -> NodeSelector | None:
    affinity = workload.affinity
    return affinity.node_affinity.required if affinity and affinity.node_affinity else None


def _unmet_terms(workload: Workload, node: Node) -> str:
    required = _required(workload)
    unmet = []
    for term in required.node_selector_terms if required else ():
        checks = [(each.requirement(), node.labels.get(each.key)) for each in term.match_expressions]
        checks += [(each.requirement(), node.name) for each in term.match_fields]
        unmet.append(",".join(str(request) for request, value in checks if not request.accepts(value)))
    return " or ".join(filter(None, unmet)) or "a term that is not empty"


def _drop_affinity(workload: Workload) -> Remedy:
    affinity = workload.affinity and workload.affinity.model_copy(update={"node_affinity": None})
    return Remedy("drop the required node affinity", replace(workload, affinity=affinity))
