import re
import shutil
import subprocess
import sys

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.control.conftest import browser_of, caller
from tests.support.cluster import CHECKOUT, clean_environment
from tests.support.crowd import add_crowd
from tests.support.fakes import fake_node
from tests.support.html import parsed
from tests.support.tenants import Tenant, furnish_cluster, pages

CATALOGUE = "apps/console/locale/zh_Hans/LC_MESSAGES/django.po"


@pytest.mark.parametrize("role", [None, "admin"])
def test_no_page_makes_more_queries_for_more_rows(schedule, role):
    furnish_cluster()
    tenant, client = Tenant("red", schedule), browser_of(caller("dev", "red", role=role).user)

    def counts():
        found = {}
        for path in [*map(tenant.path, pages()), "/sandboxes/new/"]:
            with CaptureQueriesContext(connection) as queries:
                client.get(path)
            found[path] = len(queries)
        return found

    before = counts()
    for name in ("green", "blue"):
        caller("dev", Tenant(name, schedule).name, role=role)
    add_crowd(40, 400, ["red", "green"])
    assert counts() == before
    assert max(before.values()) <= 20


def test_an_empty_cluster_leads_to_the_first_sandbox(browser):
    text = parsed(browser.get("/").text).text
    assert "No node is ready" in text
    assert 'curl -H "$auth" "http://testserver/api/v1/sandboxes/?wait=true"' in text
    for route in pages():
        if "{" not in route.shape:
            page = parsed(browser.get(route.shape).text)
            assert page.select("tbody tr, .card .padded, .card.padded") or page.select_one(".empty p").text


def test_the_map_shows_others_sandboxes_as_one_nameless_segment(running):
    fake_node("n1", cpu=4, labels={"zone": "a"})
    client = browser_of(caller("dev", "red", role="viewer").user)
    running("ours", project="red", cpu=1)
    for _ in range(2):
        running(cpu=1)
    page = parsed(client.get("/nodes/?group=zone").text)
    segments = [(it.title.text, it["width"]) for it in page.select_one(".node .stacked").select("rect")]
    assert segments == [("Other projects", "50.00%"), ("ours · 1", "25.00%")]
    assert page.select_one("#results h2").text == "zone=a"


def test_every_text_is_translated(tmp_path):
    for name in ("apps", "cubeweb", "cubespec", "templates", "scripts"):
        shutil.copytree(CHECKOUT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(CHECKOUT / "manage.py", tmp_path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    subprocess.run([tmp_path / "scripts/messages"], check=True, env=clean_environment())
    checked = subprocess.run(
        ["msgfmt", "--check-format", "--statistics", "-o", "/dev/null", tmp_path / CATALOGUE],
        capture_output=True, text=True, check=True, env=clean_environment(LC_ALL="C"),
    )  # fmt: skip
    assert re.fullmatch(r"\d+ translated messages.\n", checked.stderr), "run scripts/messages, and translate"


def test_the_language_is_the_browsers_until_another_is_chosen(browser):
    def heading(**headers):
        page = parsed(browser.get("/sandboxes/", headers=headers).text)
        return page.html["lang"], page.h1.text

    assert heading(accept_language="zh-CN,zh;q=0.9") == ("zh-hans", "沙箱")
    browser.post("/language/", {"language": "en"})
    assert heading(accept_language="zh-CN") == ("en", "Sandboxes")
