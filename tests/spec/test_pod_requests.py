import json

import pytest

from cubespec.manifests import ManifestError, read_manifests, read_pod


def read(**spec):
    (manifest,) = read_manifests(
        json.dumps({"kind": "Pod", "metadata": {"name": "a"}, "spec": spec}).encode(), "f"
    )
    return read_pod(manifest).spec


def wants(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


def sidecar(cpu, **fields):
    return wants(cpu, restartPolicy="Always", **fields)


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        pytest.param({"containers": [wants(1), wants(2)]}, 3, id="containers add up"),
        pytest.param({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, 2, id="a lone limit"),
        pytest.param(
            {"containers": [{"resources": {"limits": {"cpu": 2}, "requests": {"cpu": 0}}}]}, 0, id="zero"
        ),
        pytest.param({"initContainers": [wants(5), wants(4)]}, 5, id="the largest init container"),
        pytest.param({"initContainers": [wants(0.5)]}, 1, id="a small init container"),
        pytest.param({"initContainers": [sidecar(2)]}, 3, id="a sidecar keeps running"),
        pytest.param({"initContainers": [sidecar(2), wants(5)]}, 7, id="init beside an earlier sidecar"),
        pytest.param({"initContainers": [wants(5), sidecar(2)]}, 5, id="init before a sidecar"),
        pytest.param({"initContainers": [wants(5)], "overhead": {"cpu": 1}}, 6, id="overhead"),
        pytest.param({"resources": {"requests": {"cpu": 4}}}, 4, id="the pod's own request"),
        pytest.param({"resources": {"limits": {"cpu": 4}}}, 1, id="the pod's limit beside a request"),
    ],
)
def test_the_request_of_a_pod(spec, cores):
    assert read(**{"containers": [wants(1)], **spec}).requests.stated == {"cpu": cores * 1000}


def test_scores_assume_a_request_for_each_container_that_has_none():
    assert read(containers=[wants(0), {}, {}]).requests.scored == {"cpu": 200, "memory": 600 * 2**20}


def test_a_request_above_its_limit_is_refused():
    with pytest.raises(ManifestError, match="more than the limit of 1"):
        read(containers=[{"resources": {"limits": {"cpu": 1}, "requests": {"cpu": 2}}}])


def test_host_ports_are_those_of_lasting_containers():
    def port(number):
        return [{"containerPort": number}]

    spec = {
        "containers": [{"ports": port(1)}],
        "initContainers": [sidecar(0, ports=port(2)), {"ports": port(3)}],
    }
    assert read(**spec).host_ports == ()
    assert [each.host_port for each in read(**spec, hostNetwork=True).host_ports] == [1, 2]
