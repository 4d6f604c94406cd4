from apps.scheduling.engine import Cluster, check
from cubespec.labels import ZONE
from tests.engine.builders import away_from, node, term, workload


def test_it_lists_everything_against_the_node_with_numbers():
    cluster = Cluster([node("n", cordoned=True)], [workload("old", memory="7680Mi", node="n")])
    assert list(map(str, check(cluster, workload(memory="2Gi"), "n"))) == [
        "node(s) were unschedulable",
        "Insufficient memory (needs 2Gi, 512Mi free)",
    ]


def test_a_workload_that_is_already_bound_is_not_in_its_own_way():
    cluster = Cluster([node("a", zone="z"), node("b", zone="z")])
    bound = cluster.bind(workload(cpu=4, app="web", affinity=away_from(term("web", ZONE))), "a")
    assert check(cluster, bound, "a") == check(cluster, bound, "b") == []
    assert cluster.workloads_on("a") == [bound]


def test_an_unknown_node_is_an_objection():
    assert check(Cluster(), workload(), "n")[0].detail == "there is no node n"
