"""What keeps decisions cheap, shown by counting work and not by timing it."""

import pytest

from apps.scheduling.engine import Cluster, decide
from apps.scheduling.engine.view import census, tallies
from tests.engine.builders import away_from, node, spread, term, workload


@pytest.fixture
def weighed(monkeypatch):
    """The keys of the workloads that a selector has been tried on."""
    seen, weigh = [], tallies.Selected.weigh

    def spy(self, workload, namespaces):
        seen.append(workload.key)
        return weigh(self, workload, namespaces)

    monkeypatch.setattr(tallies.Selected, "weigh", spy)
    return seen


def test_a_rule_looks_only_at_the_workloads_it_concerns_and_only_once(weighed):
    crowd = [workload(str(number), app="other", node="a") for number in range(50)]
    cluster = Cluster(
        [node("a", zone="a"), node("b", zone="b")], [*crowd, workload("peer", app="web", node="a")]
    )
    new = workload(app="web", affinity=away_from(term("web")), spread=spread("web"))
    decide(cluster, new)
    assert set(weighed) == {"peer", "new"}
    weighed.clear()
    cluster.bind(workload("stranger", app="other"), "b")
    assert decide(cluster, new).node == "b"
    assert set(weighed) == {"new"}


def test_a_tally_that_nobody_reads_stops_costing(weighed, monkeypatch):
    monkeypatch.setattr(census, "MIN_UNREAD_UPDATES", 5)
    cluster = Cluster([node("a")])
    decide(cluster, workload(affinity=away_from(term("web"))))
    for number in range(20):
        cluster.bind(workload(str(number), app="web"), "a")
    assert len(weighed) == 5
