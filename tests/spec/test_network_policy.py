import pytest
from pydantic import ValidationError

from cubespec.network import NetworkPolicy


def test_a_wildcard_stands_for_any_depth_but_not_for_the_name_itself():
    policy = NetworkPolicy(allow=["*.Example.org.", "exact.test"])
    names = [
        "a.example.org",
        "a.b.example.org",
        "exact.test",
        "example.org",
        "badexample.org",
        "a.exact.test",
        "",
    ]
    assert [name for name in names if policy.may_look_up(name)] == names[:3]


def test_lookups_are_refused_however_everything_is_denied():
    assert NetworkPolicy(deny=["203.0.113.7/24"]).may_look_up("a.test")
    for fields in ({"deny": ["0.0.0.0/1", "128.0.0.0/1"]}, {"allow": ["203.0.113.7"]}, {"offline": True}):
        assert not NetworkPolicy(**fields).may_look_up("a.test")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"deny": ["example.org"]}, "only the allow list takes names"),
        ({"allow": ["1.2.3.400"]}, "not an address or a range"),
        ({"allow": ["a.test } flush ruleset"]}, "not an address or a range"),
        ({"bandwidth": "1"}, "must be from 16Ki"),
        ({"alow": []}, "did you mean allow"),
    ],
)
def test_refusals(fields, words):
    with pytest.raises(ValidationError, match=words):
        NetworkPolicy.model_validate(fields)
