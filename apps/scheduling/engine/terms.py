"""Selectors over workloads, resolved against their owner into plain hashable values."""

from collections.abc import Hashable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from cubespec.labels import Requirement
from cubespec.placement import Affinity, LabelSelector, PodAffinityTerm

Labels = Mapping[str, str]
Namespaces = Mapping[str, Labels]

# A tag is something that a workload carries and that it can be looked up by. An anchor is a set of
# tags of which every workload of interest carries exactly one, so that no other need be looked at.
Tag = Hashable
Anchor = tuple[Tag, ...]
EVERYONE: Tag = ()

_NAMESPACE_NAME = "kubernetes.io/metadata.name"


def label_tags(namespace: str, labels: Labels) -> list[Tag]:
    tags: list[Tag] = [EVERYONE, (namespace,)]
    for key, value in labels.items():
        tags += (namespace, key, value), (None, key, value)
    return tags


class Selector(NamedTuple):
    """Workloads with certain labels, in the listed namespaces or in those with certain labels."""

    requirements: tuple[Requirement, ...]
    namespaces: tuple[str, ...]
    namespace_requirements: tuple[Requirement, ...] | None = None

    def selects(self, namespace: str, labels: Labels, namespaces: Namespaces) -> bool:
        if namespace not in self.namespaces:
            if self.namespace_requirements is None:
                return False
            known = {**namespaces.get(namespace, {}), _NAMESPACE_NAME: namespace}
            if not all(each.matches(known) for each in self.namespace_requirements):
                return False
        return all(each.matches(labels) for each in self.requirements)

    def anchors(self) -> Iterator[Anchor]:
        listed = self.namespace_requirements is None
        scopes: tuple[str | None, ...] = self.namespaces if listed else (None,)
        for key, operator, values in self.requirements:
            if operator == "In":
                yield tuple({(scope, key, value) for scope in scopes for value in values})
        yield tuple((namespace,) for namespace in self.namespaces) if listed else (EVERYONE,)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements)) or "any labels"


NOBODY = Selector((), ())


class Kind(StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    PREFERENCE = "preference"


class Term(NamedTuple):
    """One rule between workloads. `weight` is what it adds to the score for each one that it selects."""

    kind: Kind
    topology_key: str
    selector: Selector
    weight: int


def resolve_terms(affinity: Affinity, namespace: str, labels: Labels) -> tuple[Term, ...]:
    def resolve(kind: Kind, term: PodAffinityTerm, weight: int) -> Term:
        return Term(kind, term.topology_key, _selector(term, namespace, labels), weight)

    terms = []
    if toward := affinity.pod_affinity:
        # Kubernetes gives a running pod's required affinity a pull of 1 on those that it selects.
        terms += [resolve(Kind.AFFINITY, term, 1) for term in toward.required]
        terms += [resolve(Kind.PREFERENCE, term.pod_affinity_term, term.weight) for term in toward.preferred]
    if away := affinity.pod_anti_affinity:
        terms += [resolve(Kind.ANTI_AFFINITY, term, 0) for term in away.required]
        terms += [resolve(Kind.PREFERENCE, term.pod_affinity_term, -term.weight) for term in away.preferred]
    return tuple(terms)


def with_own_labels(
    selector: LabelSelector, labels: Labels, same: tuple[str, ...], different: tuple[str, ...] = ()
) -> tuple[Requirement, ...]:
    """The selector's requirements, narrowed by `matchLabelKeys` and `mismatchLabelKeys`."""
    return (
        *selector.requirements(),
        *(Requirement(key, "In", (labels[key],)) for key in same if key in labels),
        *(Requirement(key, "NotIn", (labels[key],)) for key in different if key in labels),
    )


def _selector(term: PodAffinityTerm, namespace: str, labels: Labels) -> Selector:
    if term.label_selector is None:
        return NOBODY
    requirements = with_own_labels(
        term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys
    )
    listed = tuple(sorted(set(term.namespaces)))
    if term.namespace_selector is None:
        return Selector(requirements, listed or (namespace,))
    return Selector(requirements, listed, term.namespace_selector.requirements())
