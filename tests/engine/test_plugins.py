import tomllib
from pathlib import Path

import numpy as np
import pytest

from apps.scheduling.engine import (
    Cluster,
    Outcome,
    ProfileError,
    Rejection,
    build_profile,
    decide,
    load_profiles,
)
from apps.scheduling.engine.simulation import build_scenario, simulate
from apps.scheduling.engine.view.tallies import HEADCOUNT
from cubespec.manifests import read_manifests
from tests.engine.builders import node, victims, workload

EXAMPLE = Path(__file__).parents[2] / "examples" / "scheduler-plugin"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a distribution's metadata on the path, as an installer would."""

    def install(entry_points):
        info = tmp_path / "plugin-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
        sections = [
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
            for group, entries in entry_points.items()
        ]
        (info / "entry_points.txt").write_text("".join(sections))
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.fixture
def example(install, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    install(tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"])


@pytest.mark.usefixtures("example")
def test_the_example_filters_and_scores():
    ((_, decision),) = simulate(build_scenario(read_manifests((EXAMPLE / "scenario.yaml").read_bytes(), "f")))
    assert decision.node == "reserved"
    assert {name: each["CheapestNode"] for name, each in decision.scores.items()} == {
        "reserved": 500,
        "on-demand": 250,
    }


@pytest.mark.usefixtures("example")
def test_preemption_reruns_a_plugins_filter():
    cluster = Cluster(
        [node("n")], [workload("ours", node="n"), workload("theirs", node="n", namespace="other")]
    )
    profile = build_profile("mine", {"filters": ["OneTenantPerNode"]})
    assert victims(decide(cluster, workload(priority=1), profile)) == ["theirs"]


def raises(*args):
    raise RuntimeError("boom")


def wrong_shape(scene):
    yield Rejection("no", np.ones(99, dtype=bool))


def vandal(scene):
    scene.count(HEADCOUNT)[:] = 99


def too_high(scene, spec):
    return 101


def breaks_during_preemption(scene):
    return [] if scene.rows is None else raises()


@pytest.mark.parametrize("plugin", ["raises", "wrong_shape", "vandal"])
def test_a_faulty_filter_stops_its_own_profile_only(install, plugin):
    install({"cubeweb.filters": {"Faulty": f"{__name__}:{plugin}"}})
    profiles, cluster = (
        load_profiles({"mine": {"filters": ["Faulty"]}}),
        Cluster([node("n", more={"pods": 1})]),
    )
    assert "plugin Faulty failed" in decide(cluster, workload(), profiles["mine"], explain=True).message
    assert decide(cluster, workload(), profiles["default-scheduler"]).node == "n"


def test_nobody_is_evicted_on_the_word_of_a_faulty_filter(install):
    install({"cubeweb.filters": {"Faulty": f"{__name__}:breaks_during_preemption"}})
    cluster = Cluster([node("n")], [workload(name, cpu=2, node="n") for name in "ab"])
    decision = decide(cluster, workload(cpu=1, priority=1), build_profile("mine", {"filters": ["Faulty"]}))
    assert (decision.outcome, decision.victims) == (Outcome.UNSCHEDULABLE, ())


@pytest.mark.parametrize("plugin", ["raises", "too_high"])
def test_a_faulty_score_is_left_out_with_a_warning(install, plugin):
    install({"cubeweb.scores": {"Faulty": f"{__name__}:{plugin}"}})
    profile = build_profile("mine", {"scores": {"Faulty": 1}})
    decision = decide(Cluster([node("small", cpu=1), node("large")]), workload(cpu=1), profile)
    assert decision.node == "large"
    assert decision.warnings[0].startswith("plugin Faulty failed")


def test_a_plugin_that_cannot_be_imported_is_named(install):
    install({"cubeweb.scores": {"Faulty": "nonesuch:score"}})
    with pytest.raises(ProfileError, match="plugin Faulty failed: ModuleNotFoundError"):
        build_profile("mine", {"scores": {"Faulty": 1}})
