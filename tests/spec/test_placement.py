import pytest
from pydantic import TypeAdapter, ValidationError

from cubespec.placement import (
    Affinity,
    HostPort,
    LabelSelector,
    NodeSelector,
    PodAffinityTerm,
    Taint,
    Taints,
    Toleration,
    Tolerations,
    TopologySpreadConstraint,
)
from cubespec.profiles import ProfileSpec

TERM = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": "b"}}, "namespaceSelector": {}}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
TAINT = {"key": "a", "effect": "NoExecute"}


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Affinity, {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}),
        (TopologySpreadConstraint, SPREAD | {"labelSelector": {}}),
        (Taint, TAINT | {"timeAdded": "2025-01-01T00:00:00Z"}),
        (Toleration, TAINT | {"tolerationSeconds": 0}),
        (HostPort, {"hostPort": 1, "containerPort": 2, "hostIP": "::1"}),
        (ProfileSpec, {"scores": {"ImageLocality": 0}, "resources": {"cpu": 2}}),
    ],
)
def test_what_is_stored_comes_back_equal(model, data):
    value = model.model_validate(data)
    assert value.model_dump(mode="json", by_alias=True, exclude_defaults=True) == data
    assert {value} == {model.model_validate(data)}


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (Affinity, {"podAntiAfinity": {}}, "did you mean podAntiAffinity"),
        (Toleration, {}, "needs operator Exists"),
        (Toleration, {"operator": "Exists", "value": "a"}, "takes no value"),
        (Toleration, {"key": "a", "tolerationSeconds": 1}, "needs effect NoExecute"),
        (Tolerations, [TAINT] * 65, "at most 64"),
        (Taints, [TAINT, TAINT | {"value": "b"}], "same key and effect"),
        (LabelSelector, {"matchExpressions": [{"key": "a", "operator": "In"}]}, "at least one value"),
        (
            LabelSelector,
            {"matchExpressions": [{"key": "a", "operator": "Gt", "values": ["1"]}]},
            "should be 'In'",
        ),
        (NodeSelector, {"nodeSelectorTerms": []}, "at least 1"),
        (PodAffinityTerm, {"topologyKey": "a", "matchLabelKeys": ["b"]}, "need a labelSelector"),
        (TopologySpreadConstraint, SPREAD | {"minDomains": 2}, "needs whenUnsatisfiable DoNotSchedule"),
        (TopologySpreadConstraint, SPREAD | {"maxSkew": True}, "valid integer"),
        (HostPort, {"hostPort": 1, "containerPort": 2, "hostIP": "here"}, "IPv4 or IPv6"),
    ],
)
def test_refused_as_the_api_server_would(model, data, message):
    with pytest.raises(ValidationError, match=message):
        TypeAdapter(model).validate_python(data)


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "a", "value": "b"}, True),
        ({"key": "a"}, False),
        ({"key": "c", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoSchedule"}, False),
    ],
)
def test_tolerations(toleration, tolerates):
    assert Toleration(**toleration).tolerates(Taint(**TAINT, value="b")) is tolerates
