import pytest

from cubespec.labels import parse_selector, validate_labels, validate_name

LABELS = {"app": "web", "example.com/size": "12", "empty": ""}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "app=web",
        " app == web , empty= ",
        "app in (db, web),tier notin (a)",
        "tier!=a,!tier,app",
        "example.com/size>5",
    ],
)
def test_selectors_that_match(text):
    assert all(each.matches(LABELS) for each in parse_selector(text))


@pytest.mark.parametrize(
    "text", ["app=db", "app!=web", "tier", "!app", "tier=", "app>1", "example.com/size<12"]
)
def test_selectors_that_do_not(text):
    (requirement,) = parse_selector(text)
    assert not requirement.matches(LABELS)
    assert str(requirement) == text


@pytest.mark.parametrize(
    "text", ["a,", ",a", "a b", "a in b", "a in (b", "a=b=c", "!a=b", "a>x", "-a", "a=b c"]
)
def test_malformed_selectors(text):
    with pytest.raises(ValueError, match=r"selector|integer|not a valid"):
        parse_selector(text)


@pytest.mark.parametrize(
    "labels",
    [{"": "a"}, {"/a": ""}, {"A.b/c": ""}, {"a/b/c": ""}, {"a" * 64: ""}, {"a": "b\n"}, {"a": "-"}, {"a": 1}],
)
def test_invalid_labels(labels):
    with pytest.raises(ValueError, match=r"not a valid|must be text"):
        validate_labels(labels)


@pytest.mark.parametrize("name", ["", "Web", "a_b", "a..b", "-a", "a\n", "a" * 254])
def test_invalid_names(name):
    with pytest.raises(ValueError, match="not a valid name"):
        validate_name(name)
