import pytest

from apps.scheduling.engine import Cluster, Volume, decide
from cubespec.placement import HostPort, Taint, Toleration
from tests.engine.builders import MI, feasible, node, on_nodes, workload

GPU = Taint(key="gpu", value="true", effect="NoSchedule")


@pytest.mark.parametrize(
    ("host", "new", "reason"),
    [
        (node("n", ready=False), workload(), "node(s) were not ready"),
        (node("n", cordoned=True), workload(), "node(s) were unschedulable"),
        (node("n"), workload(required_node="m"), "node(s) didn't match the requested node name"),
        (node("n", taints=(GPU,)), workload(), "node(s) had untolerated taint(s)"),
        (node("n"), workload(node_selector={"a": "b"}), "node(s) didn't match Pod's node affinity/selector"),
        (
            node("n", architecture="arm64"),
            workload(architecture="amd64"),
            "node(s) had the wrong architecture for the template",
        ),
        (
            node("n", accelerator="tcg"),
            workload(accelerators={"kvm"}),
            "node(s) lacked the accelerator for the template",
        ),
        (node("n"), workload(avoid_nodes={"n"}), "node(s) recently failed to start this sandbox"),
        (node("n"), workload(cpu="4001m"), "Insufficient cpu"),
        (node("n"), workload(memory="7Ei"), "Insufficient memory"),
        (node("n", more={"disk": "1G"}), workload(more={"disk": "1Gi"}), "Insufficient ephemeral-storage"),
        (node("n"), workload(more={"example.com/gpu": 1}), "Insufficient example.com/gpu"),
        (node("n", max_vm_memory=MI), workload(vm_memory=2 * MI), "node(s) had no room for the VM's memory"),
        (
            node("n"),
            workload(volumes=(Volume("data", node="m"),)),
            "node(s) didn't match PersistentVolume's node affinity",
        ),
        (
            node("n", zone="a"),
            workload(volumes=(Volume("data", zone="b"),)),
            "node(s) had no available volume zone",
        ),
    ],
)
def test_rejections_that_no_eviction_cures(host, new, reason):
    cluster = Cluster([host], [workload("low", node="n", priority=-1)])
    assert decide(cluster, new).message == (
        f"0/1 nodes are available: 1 {reason}. "
        "preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling."
    )


def test_a_workload_that_meets_every_demand_exactly_fits():
    host = node("n", zone="a", taints=(GPU,), architecture="amd64", accelerator="tcg", max_vm_memory=MI)
    new = workload(
        cpu=4,
        memory="8Gi",
        vm_memory=MI,
        required_node="n",
        tolerations=(Toleration(key="gpu", value="true"),),
        architecture="amd64",
        accelerators={"kvm", "tcg"},
        volumes=(Volume("data", node="n", zone="a"),),
    )
    assert decide(Cluster([host]), new).node == "n"


def test_a_node_reports_its_first_filter_but_every_resource_it_lacks():
    cluster = Cluster([node("a", cpu=1, taints=(GPU,)), node("b", cpu=1, memory="1Gi", more={"pods": 0})])
    assert decide(cluster, workload(cpu=2, memory="2Gi"), preempt=False).message == (
        "0/2 nodes are available: 1 Insufficient cpu, 1 Insufficient memory, 1 Too many pods, "
        "1 node(s) had untolerated taint(s)."
    )


def test_tolerating_the_cordon_passes_it():
    new = workload(tolerations=(Toleration(operator="Exists"),))
    assert feasible(Cluster([node("n", cordoned=True)]), new) == ["n"]


def test_an_empty_cluster_says_so():
    assert decide(Cluster(), workload(), explain=True).message == "no nodes available to schedule pods"


@pytest.mark.parametrize(
    ("operator", "values", "expected"),
    [
        ("In", ["5", "x"], ["five", "word"]),
        ("NotIn", ["5"], ["bare", "twelve", "word"]),
        ("Exists", [], ["five", "twelve", "word"]),
        ("DoesNotExist", [], ["bare"]),
        ("Gt", ["5"], ["twelve"]),
        ("Lt", ["12"], ["five"]),
    ],
)
def test_node_affinity_operators(operator, values, expected):
    sizes = {"five": "5", "twelve": "12", "word": "x"}
    cluster = Cluster([node("bare"), *(node(name, labels={"size": size}) for name, size in sizes.items())])
    affinity = on_nodes({"matchExpressions": [{"key": "size", "operator": operator, "values": values}]})
    assert feasible(cluster, workload(affinity=affinity)) == expected


def pinned(*names):
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]} for name in names]}


def test_terms_are_alternatives_and_an_empty_one_selects_nothing():
    cluster = Cluster(map(node, "abc"))
    assert feasible(cluster, workload(affinity=on_nodes(pinned("a"), {}, pinned("c")))) == ["a", "c"]


@pytest.mark.parametrize(
    ("names", "reasons"),
    [
        ("a", "1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [NodeAffinity]"),
        ("ab", "pod affinity terms conflict"),
    ],
)
def test_pinning_by_name_is_reported_in_kubernetes_words(names, reasons):
    decision = decide(
        Cluster(map(node, "abc")), workload(cpu=9, affinity=on_nodes(pinned(*names))), preempt=False
    )
    assert decision.message == f"0/3 nodes are available: {reasons}."


@pytest.mark.parametrize(
    ("wanted", "fits"),
    [
        ({}, False),
        ({"host_ip": "10.0.0.1"}, False),
        ({"host_ip": "10.0.0.2"}, True),
        ({"protocol": "UDP"}, True),
    ],
)
def test_host_ports_conflict_by_protocol_and_address(wanted, fits):
    held = HostPort(host_port=80, container_port=1, host_ip="10.0.0.1")
    cluster = Cluster([node("n")], [workload("old", node="n", host_ports=(held,))])
    assert (
        bool(feasible(cluster, workload(host_ports=(HostPort(host_port=80, container_port=2, **wanted),))))
        is fits
    )
