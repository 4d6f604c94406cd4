import pytest

from cubespec.labels import parse_selector
from tests.support.fakes import delete, fake_node, submit

LABELS = {
    "a": {"app": "web", "tier": "1", "example.com/x.y": "true"},
    "b": {"app": "db", "tier": "10", "0": ""},
    "c": {"app": "null"},
    "d": {},
}


def names(api, **query):
    return [it["name"] for it in api.get("/api/v1/sandboxes/", query).json()["results"]]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("app=web", "a"),
        ("app!=web", "bcd"),
        ("app in (web,db),tier!=1", "b"),
        ("app notin (web,db)", "cd"),
        ("app=null", "c"),
        ("tier", "ab"),
        ("!tier", "cd"),
        ("tier=1", "a"),
        ("tier>2", "b"),
        ("tier<2", "a"),
        ("app<2", ""),
        ("example.com/x.y=true", "a"),
        ("0=", "b"),
    ],
)
def test_selectors_mean_in_the_database_what_they_mean_to_the_scheduler(api, selector, expected):
    for name, labels in LABELS.items():
        submit(name, labels=labels)
    in_memory = [
        name for name, labels in LABELS.items() if all(it.matches(labels) for it in parse_selector(selector))
    ]
    assert names(api, selector=selector) == in_memory == list(expected)


@pytest.mark.parametrize(
    "query",
    [
        {"selector": "a in ("},
        {"selector": 'a"=b'},
        {"state": "Asleep"},
        {"cursor": "cD1nYXJiYWdl"},
        {"name": "\0"},
    ],
)
def test_a_bad_filter_is_named(api, query):
    response = api.get("/api/v1/sandboxes/", query)
    assert (response.status_code, response.json()["fields"].keys()) == (400, query.keys())


def test_filters_by_state_and_node(api, schedule):
    fake_node("n1", cpu=1)
    submit("placed", cpu=1)
    submit("waiting", cpu=1)
    delete(submit("gone"))
    schedule()
    assert names(api) == names(api, state=["Starting", "Pending"]) == ["placed", "waiting"]
    assert names(api, node="n1") == ["placed"]
    assert names(api, state="Deleted") == ["gone"]


def test_paging_skips_nothing_while_the_list_changes(api):
    sandboxes = [submit(f"s{number}") for number in range(7)]
    page = api.get("/api/v1/sandboxes/", {"limit": 3}).json()
    seen = [it["name"] for it in page["results"]]
    delete(sandboxes[0])
    while page["next"]:
        page = api.get(page["next"]).json()
        seen += [it["name"] for it in page["results"]]
    assert seen == [it.name for it in sandboxes]


@pytest.mark.parametrize("collection", ["sandboxes", "nodes", "events", "templates"])
def test_a_list_takes_few_queries(api, collection, schedule, django_assert_max_num_queries):
    for number in range(10):
        fake_node(f"n{number}")
        submit()
    schedule()
    with django_assert_max_num_queries(5):
        assert api.get(f"/api/v1/{collection}/").json()["results"]
