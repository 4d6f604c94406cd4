from dataclasses import replace

import pytest

from apps.scheduling.engine import Cluster
from cubespec.labels import ZONE
from cubespec.placement import LabelSelector, PodAffinityTerm
from tests.engine.builders import away_from, feasible, near, node, term, workload


def zones(*workloads):
    return Cluster(
        [node("a1", zone="a"), node("a2", zone="a"), node("b1", zone="b"), node("bare")], workloads
    )


def test_affinity_and_anti_affinity_cover_the_whole_domain():
    cluster = zones(workload("db", app="db", node="a1"))
    assert feasible(cluster, workload(affinity=near(term("db", ZONE)))) == ["a1", "a2"]
    assert feasible(cluster, workload(affinity=away_from(term("db", ZONE)))) == ["b1", "bare"]


def test_a_placed_workloads_anti_affinity_binds_newcomers():
    cluster = zones(workload("db", node="a1", affinity=away_from(term("web", ZONE))))
    assert feasible(cluster, workload(app="web")) == ["b1", "bare"]
    cluster.remove_workload("db")
    assert len(feasible(cluster, workload(app="web"))) == 4


def test_only_the_first_of_a_group_may_go_without_company():
    cluster, new = zones(), workload(app="web", affinity=near(term("web", ZONE)))
    assert feasible(cluster, new) == ["a1", "a2", "b1"]
    assert feasible(cluster, replace(new, labels={})) == []
    cluster.bind(replace(new, key="first"), "b1")
    assert feasible(cluster, new) == ["b1"]


def test_one_workload_must_satisfy_all_affinity_terms():
    cluster = zones(workload("db", app="db", node="a1"), workload("web", app="web", node="a1"))
    assert feasible(cluster, workload(affinity=near(term("db"), term("web")))) == []


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({}, ["a1"]),
        ({"namespaces": ["red"]}, ["a2"]),
        ({"namespace_selector": {}}, ["a1", "a2", "b1"]),
        ({"namespace_selector": {"matchLabels": {"team": "x"}}}, ["b1"]),
        ({"namespace_selector": {"matchLabels": {"team": "x"}}, "namespaces": ["red"]}, ["a2", "b1"]),
        ({"namespace_selector": {"matchLabels": {"kubernetes.io/metadata.name": "red"}}}, ["a2"]),
    ],
)
def test_namespaces(scope, expected):
    homes = {"default": "a1", "red": "a2", "blue": "b1"}
    cluster = zones(*(workload(name, app="db", namespace=name, node=home) for name, home in homes.items()))
    cluster.set_namespace("blue", {"team": "x"})
    assert feasible(cluster, workload(affinity=near(term("db", **scope)))) == expected


def test_relabelling_a_namespace_takes_effect():
    cluster = zones(workload("db", app="db", namespace="red", node="a1"))
    new = workload(affinity=near(term("db", namespace_selector={"matchLabels": {"team": "x"}})))
    assert feasible(cluster, new) == []
    cluster.set_namespace("red", {"team": "x"})
    assert feasible(cluster, new) == ["a1"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"match_label_keys": ["rev"]}, ["a2"]),
        ({"mismatch_label_keys": ["rev"]}, ["a1"]),
        ({"match_label_keys": ["absent"]}, ["a1", "a2"]),
    ],
)
def test_label_keys_take_their_values_from_the_owner(keys, expected):
    cluster = zones(*(workload(rev, app="db", labels={"rev": rev}, node=f"a{rev}") for rev in "12"))
    assert feasible(cluster, workload(labels={"rev": "2"}, affinity=near(term("db", **keys)))) == expected


def test_no_selector_selects_nobody_and_an_empty_one_everybody():
    cluster = zones(workload("old", node="a1"))
    nobody = PodAffinityTerm(topology_key=ZONE)
    everybody = PodAffinityTerm(topology_key=ZONE, label_selector=LabelSelector())
    assert len(feasible(cluster, workload(affinity=away_from(nobody)))) == 4
    assert feasible(cluster, workload(affinity=away_from(everybody))) == ["b1", "bare"]
