"""Errors are in people's words, and in the page's language."""

import re

import pytest
from django.db import transaction
from django.utils import translation

from apps.console.base import FormView
from apps.console.forms.sandbox import Workload
from apps.console.server_texts import translated
from cubespec.export import as_yaml
from cubespec.manifests.tree import parse
from tests.support.fakes import fake_node, submit
from tests.support.html import errors_of, fields_of, parsed
from tests.support.routes import every_route
from tests.support.tenants import Tenant, furnish_cluster

CHINESE = {"headers": {"Accept-Language": "zh-CN"}}
NOT_PLAIN = re.compile(r"\^[\[(]|[0-9]{7}|\b(?!sdk_steps)[a-z]+_[a-z_]+\b")
ENGLISH = re.compile(r"\b[A-Za-z]+ [a-z]+ [a-z]+\b")
SHARED = set(Workload.base_fields) - {"name"}  # Several long forms have these, so each is tried once.


@pytest.mark.parametrize("junk", ["A!", "-7", "999999d", pytest.param("0", marks=pytest.mark.long)])
def test_no_form_answers_in_code_or_in_english(browser, schedule, junk):
    furnish_cluster()
    tenant, faults, seen, errors = Tenant("red", schedule), set(), set(), 0
    for route in every_route():
        is_form = isinstance(route.view, type) and issubclass(route.view, FormView) and "get" in route.methods
        if not is_form or any(
            it in route.shape for it in ("/folder/", "/processes/", "/authorize/", "/password/")
        ):
            continue
        page = parsed((opened := browser.get(path := tenant.path(route))).text)
        boxes = {
            it["name"]
            for it in page.select("main .field > :is(input[type=text], input[type=number], textarea)")
        }
        for name in boxes - {it for view, it in seen if view is route.view.form_class or it in SHARED}:
            seen.add((route.view.form_class, name))
            sent = fields_of(opened.text)
            sent |= {it: "new" for it in ("name", "username", "deployment") if sent.get(it) == ""}
            with transaction.atomic():
                answer = browser.post(path, sent | {name: junk}, **CHINESE)
                transaction.set_rollback(True)
            for alert in parsed(answer.text).select("form [role=alert]"):
                errors += 1
                if NOT_PLAIN.search(alert.text) or ENGLISH.search(alert.text):
                    faults.add(f"{route.shape} {name}: {alert.text}")
    assert errors > 50
    assert "\n".join(sorted(faults)) == ""


@pytest.mark.parametrize(("typed", "advice"), [("512", "512Mi?"), ("16", "16Mi or 16Gi?")])
def test_a_bare_number_of_bytes_is_asked_about(browser, typed, advice):
    for path, name in (("/sandboxes/new/", "requests__memory"), ("/projects/default/quota/", "memory")):
        (error,) = errors_of(
            browser.post(path, fields_of(browser.get(path).text) | {name: typed}).text
        ).values()
        assert error.endswith(f"did you mean {advice}")


def test_password_rules_are_translated_and_the_language_is_remembered(browser):
    assert (
        browser.post("/language/", {"language": "zh-hans"}).cookies["django_language"]["max-age"] > 30 * 86400
    )
    (error,) = errors_of(browser.post("/users/new/", {"username": "new", "password": "123"}).text).values()
    assert not re.search("[a-z]", error)


def test_reasons_and_suggestions_for_waiting_are_translated(browser, schedule):
    fake_node("n1", cpu=1), fake_node("n2", cpu=1, labels={"zone": "a"})
    sandbox = submit("large", requests={"cpu": 2, "memory": "100Gi"}, node_selector={"zone": "a"})
    schedule()
    for path in ("/queue/", "/", f"/sandboxes/{sandbox.pk}/why/", f"/sandboxes/{sandbox.pk}/events/"):
        text = parsed(browser.get(path, **CHINESE).text).main.text
        assert "个节点的内存不足" in text
        assert ENGLISH.findall(text) == []


@pytest.mark.parametrize("text", ["the disk is full of old files", "a, " * 1000, "{0} {name} 100%"])
def test_what_is_not_ours_is_left_alone(text):
    with translation.override("zh-hans"):
        assert translated(text) == text


@pytest.mark.parametrize("text", ["你好", "a\x85b", "a\u2028 b", "\x1b[2J", "😀"])
def test_yaml_shows_text_as_it_is_and_reads_back(text):
    written = as_yaml({"key": text})
    assert (text in written) == text.isprintable()
    assert parse(written, "YAML")[0].value["key"].value == text


def test_a_profiles_card_shows_its_strategy_only_where_that_counts(browser):
    cards = {it.h2.text: it.text for it in parsed(browser.get("/profiles/").text).select(".card:has(h2)")}
    assert "MostAllocated" in cards["binpack"]
    assert "LeastAllocated" not in cards["random"]
