from random import Random

import pytest

from apps.scheduling.engine import (
    BUILT_IN_PROFILES,
    Cluster,
    ProfileError,
    Workload,
    build_profile,
    decide,
    load_profiles,
)
from cubespec.placement import Taint
from tests.engine.builders import MI, node, place_all, workload

PROFILES = load_profiles()


def best(cluster, profile, new=None):
    return decide(cluster, new or workload(cpu=1, memory="1Gi"), PROFILES[profile]).best


def test_the_default_profiles_numbers():
    cluster = Cluster([node("a"), node("b", taints=(Taint(key="x", effect="PreferNoSchedule"),))])
    cluster.bind(Workload("silent", "silent"), "a")
    assert decide(cluster, workload(cpu=1, memory="1Gi")).scores == {
        "a": {
            "TaintToleration": 300,
            "NodeResourcesFit": 78,
            "NodeResourcesBalancedAllocation": 93,
            "ImageLocality": 0,
        },
        "b": {
            "TaintToleration": 0,
            "NodeResourcesFit": 81,
            "NodeResourcesBalancedAllocation": 93,
            "ImageLocality": 0,
        },
    }


def test_a_cached_template_scores_by_its_size_and_how_many_have_it():
    cluster = Cluster([node("a", templates={"base": 1000 * MI}), node("b")])

    def locality():
        return [each["ImageLocality"] for each in decide(cluster, workload(template="base")).scores.values()]

    assert locality() == [48, 0]
    cluster.set_node(node("b", templates={"base": 1000 * MI}))
    assert locality() == [100, 100]
    cluster.set_node(node("b", templates={"base": 980 * MI}))
    assert locality() == [100, 100]


def test_spread_and_binpack():
    residents = [workload("big", cpu=2, memory="4Gi", node="one"), *(workload(n, node="many") for n in "xyz")]
    cluster = Cluster([node("one"), node("many")], residents)
    assert [best(cluster, name) for name in ("default-scheduler", "spread", "binpack")] == [
        ["many"],
        ["one"],
        ["one"],
    ]


def test_round_robin_takes_turns_whatever_the_sizes_and_skips_the_full():
    cluster = Cluster([node("a", cpu=64), node("b", cpu=1), node("c")])
    homes = place_all(cluster, [workload(str(n), cpu=1) for n in range(7)], PROFILES["round-robin"])
    assert "".join(homes) == "abcacac"


def test_random_is_even_and_repeats_with_its_seed():
    cluster = Cluster([node("a", cpu=64), node("b"), node("c")])

    def picks():
        rng = Random(1)
        return [decide(cluster, workload(cpu=1), PROFILES["random"], rng=rng).node for _ in range(90)]

    assert picks() == picks()
    assert all(picks().count(name) > 15 for name in "abc")


def test_resource_ratio_follows_its_weights():
    cluster = Cluster([node("cpus", cpu=8, memory="2Gi"), node("memory", cpu=2, memory="10Gi")])
    assert best(cluster, "resource-ratio") == ["memory"]
    spec = BUILT_IN_PROFILES["resource-ratio"].model_dump() | {"resources": {"cpu": 3, "memory": 1}}
    scores = decide(cluster, workload(cpu=1, memory="1Gi"), build_profile("mine", spec)).scores
    assert [scores[name]["ResourceRatio"] for name in ("cpus", "memory")] == [100, 16 * 100 // 26]


def test_least_loaded_goes_by_measurements_and_by_what_is_starting():
    cluster = Cluster([node("idle"), node("hot")], [workload("reserved", cpu=2, node="idle")])
    assert best(cluster, "least-loaded") == ["hot"]
    cluster.set_usage("idle", {"cpu": 0, "memory": 0})
    cluster.set_usage("hot", {"cpu": 500, "memory": 0})
    assert best(cluster, "least-loaded") == ["idle"]
    cluster.bind(workload("booting", cpu=1), "idle")
    assert best(cluster, "least-loaded") == ["hot"]


def test_an_extended_resource_is_scored_only_for_those_who_want_it():
    cluster = Cluster([node("few", more={"a.b/gpu": 2}), node("many", more={"a.b/gpu": 8})])
    profile = build_profile("gpus", {"resources": {"cpu": 1, "a.b/gpu": 5}, "strategy": "MostAllocated"})
    assert decide(cluster, workload(cpu=1, more={"a.b/gpu": 1}), profile).best == ["few"]
    assert decide(cluster, workload(cpu=1), profile).best == ["few", "many"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"scores": {"ImageLocalty": 1}}, "did you mean ImageLocality"),
        ({"scores": {"ImageLocality": 101}}, "scores.ImageLocality: .* 100"),
        ({"score": {}}, "did you mean scores"),
        ({"resources": {"cpus": 1}}, "did you mean cpu"),
        ({"filters": ["Nonesuch"]}, "there is no filter Nonesuch"),
        ({"filters": ["NodePorts"]}, "always applies"),
    ],
)
def test_a_bad_profile_is_refused_with_advice(spec, message):
    with pytest.raises(ProfileError, match=message):
        build_profile("mine", spec)


def test_a_broken_stored_profile_spoils_only_itself():
    profiles, cluster = load_profiles({"mine": {"filters": ["Uninstalled"]}}), Cluster([node("n")])
    assert (
        "there is no filter Uninstalled"
        in decide(cluster, workload(), profiles["mine"], explain=True).message
    )
    assert decide(cluster, workload(), profiles["binpack"]).node == "n"
