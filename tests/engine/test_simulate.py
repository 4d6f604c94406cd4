import json
import subprocess
import sys
from pathlib import Path

import pytest

from cubeweb.cli import main

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "simulate"


def node(name, cpu=4, **status):
    return {"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"cpu": cpu}, **status}}


def pod(name, cpu=1, metadata=None, status=None, **spec):
    containers = [{"name": "main", "image": "base", "resources": {"requests": {"cpu": cpu}}}]
    spec = {"containers": containers, **spec}
    return {"kind": "Pod", "metadata": {"name": name, **(metadata or {})}, "spec": spec, "status": status}


def named(kind, name, **fields):
    return {"kind": kind, "metadata": {"name": name}, **fields}


@pytest.fixture
def command(monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["cubeweb", "simulate", *map(str, words)])
        return main(), *capsys.readouterr()

    return command


@pytest.fixture
def scenario(tmp_path):
    def scenario(*items):
        (tmp_path / "s.json").write_text(json.dumps({"kind": "List", "items": items}))
        return tmp_path / "s.json"

    return scenario


@pytest.fixture
def decisions(command, scenario):
    def decisions(*items):
        status, out, err = command(scenario(*items), "-o", "json")
        assert (status, err) == (0, "")
        return {each["name"]: each for each in json.loads(out)["decisions"]}

    return decisions


def homes(decisions):
    return {name: each["node"] for name, each in decisions.items()}


def test_json_is_a_line_for_each_file(command):
    status, out, _ = command(EXAMPLES / "preemption.yaml", EXAMPLES / "zone-spread.json", "-o", "json")
    first, second = map(json.loads, out.splitlines())
    assert status == 0
    assert first == {
        "file": str(EXAMPLES / "preemption.yaml"),
        "decisions": [
            {
                "name": "hotfix",
                "node": None,
                "feasible": [],
                "scores": {},
                "best": [],
                "message": "0/2 nodes are available: 2 Insufficient cpu.",
                "nominated": "node-2",
                "victims": ["batch-1", "batch-2"],
            }
        ],
    }
    assert [each["node"] for each in second["decisions"]] == ["large", "small", "large", None]


def test_the_table_says_why_a_pod_waits_and_what_would_help(command):
    status, out, _ = command(EXAMPLES / "anti-affinity.yaml")
    assert status == 0
    assert out.splitlines()[1].split() == ["web-0", "Placed", "node-1", "2/3"]
    assert (
        "0/3 nodes are available: 1 node(s) had untolerated taint(s), "
        "2 node(s) didn't match pod anti-affinity rules. preemption:"
    ) in out
    assert "try: tolerate gpu=true:NoSchedule and node-gpu fits" in out


def test_it_reads_standard_input_and_loads_no_django():
    script = "import sys; from cubeweb.cli import main; sys.exit(main() or 'django' in sys.modules)"
    data = (EXAMPLES / "preemption.yaml").read_bytes()
    run = subprocess.run(
        [sys.executable, "-c", script, "simulate", "-"], input=data, capture_output=True, cwd=ROOT
    )
    assert run.returncode == 0
    assert b"evicts batch-1, batch-2" in run.stdout


def test_a_refused_file_fails_the_command_but_not_the_other_files(command, tmp_path):
    status, out, err = command(tmp_path / "absent.yaml", EXAMPLES / "preemption.yaml", "-o", "json")
    assert (status, len(out.splitlines())) == (1, 1)
    assert "absent.yaml: No such file" in err


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "there are no objects"),
        ([node("a"), node("a")], "Node a is already defined on line 1"),
        ([named("pods", "a")], "did you mean Pod?"),
        ([pod("a", priorityClassName="system-node-critcal")], "did you mean system-node-critical?"),
        ([named("PodDisruptionBudget", "a", spec={"minAvailable": 1, "maxUnavailable": 1})], "not both"),
        ([named("SchedulerProfile", "a", spec={"scores": {"RoundRobbin": 1}})], "did you mean RoundRobin?"),
        ([pod("a", nodeSelector={"\x1b[2J": "x"})], "spec.nodeSelector.\\x1b[2J"),
    ],
)
def test_refusals(command, scenario, items, message):
    status, _, err = command(scenario(*items))
    assert status == 1
    assert message in err


def test_the_queue_is_by_priority_then_age(decisions):
    found = decisions(
        node("n", cpu=2),
        named("PriorityClass", "usual", value=10, globalDefault=True),
        named("PriorityClass", "low", value=5),
        pod("low", priorityClassName="low"),
        pod("young", metadata={"creationTimestamp": "2025-01-02T00:00:00Z"}),
        pod("old", metadata={"creationTimestamp": "2025-01-01T00:00:00Z"}),
    )
    assert list(homes(found).items()) == [("old", "n"), ("young", "n"), ("low", None)]


def test_a_pod_that_needs_a_later_one_is_tried_again(decisions):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    found = decisions(node("n"), pod("web", affinity=affinity), pod("db", metadata={"labels": {"app": "db"}}))
    assert homes(found) == {"web": "n", "db": "n"}


def test_two_preemptors_do_not_share_a_victim(decisions):
    residents = [pod(name, cpu=2, nodeName="n") for name in "ab"]
    found = decisions(node("n"), *residents, *(pod(name, cpu=2, priority=9) for name in "xy"))
    assert sorted(found["x"]["victims"] + found["y"]["victims"]) == ["a", "b"]


def test_gated_pods_and_those_of_other_schedulers_wait(decisions):
    found = decisions(
        node("n"), pod("a", schedulerName="volcano"), pod("b", schedulingGates=[{"name": "quota"}])
    )
    assert homes(found) == {"a": None, "b": None}
    assert "outside scheduler volcano" in found["a"]["message"]
    assert "quota" in found["b"]["message"]


def test_metrics_images_and_volumes_are_used(decisions):
    pin = {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]
    }
    found = decisions(
        node("a", images=[{"names": ["base:latest"], "sizeBytes": 2**31}]),
        node("b"),
        named("NodeMetrics", "a", usage={"cpu": "3123456789n"}),
        named("PersistentVolume", "disk", spec={"nodeAffinity": {"required": pin}}),
        named("PersistentVolumeClaim", "data", spec={"volumeName": "disk"}),
        pod("measured", schedulerName="least-loaded"),
        pod("cached"),
        pod("stateful", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]),
    )
    assert found["measured"]["best"] == ["b"]
    assert found["cached"]["scores"]["a"]["ImageLocality"] == 100
    assert found["stateful"]["feasible"] == ["a"]


def test_a_dump_of_a_live_cluster(command):
    status, out, err = command(Path(__file__).with_name("cluster-dump.yaml"), "-o", "json")
    assert (status, err) == (0, "")
    # One replica runs and one is missing; the finished job's CPUs are free; worker-2 is down.
    (decision,) = json.loads(out)["decisions"]
    assert (decision["name"], decision["namespace"], decision["feasible"]) == ("web-0", "shop", ["worker-1"])
