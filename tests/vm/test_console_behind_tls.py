"""The console as it is deployed: behind nginx, with a domain of their own for sandboxes' ports."""

import contextlib
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import nginx
from tests.support.browser import chromium, follow, logged_in, press, type_line
from tests.support.cluster import Cluster
from tests.support.hosts import Host
from tests.support.nginx import SANDBOXES, SITE


@pytest.mark.long
def test_a_server_that_is_started_in_the_terminal_is_reached_by_its_link(tmp_path):
    names = {"CUBEWEB_SANDBOX_DOMAIN": SANDBOXES, "CUBEWEB_ALLOWED_HOSTS": SITE}
    with contextlib.ExitStack() as held:
        host = held.enter_context(Host.new())
        held.callback(
            held.enter_context(subprocess.Popen([*host.as_root, *nginx.command(tmp_path)])).terminate
        )
        cluster = held.enter_context(Cluster(tmp_path / "home", "--port=8000", inside=host.as_user, **names))
        sandbox = cluster.create()
        port = f"https://8000-{sandbox['id']}.{SANDBOXES}"
        page = held.enter_context(
            logged_in(held.enter_context(chromium(host)), cluster, f"https://{SITE}", port)
        )
        page.goto(f"/sandboxes/{sandbox['id']}/terminal/")
        type_line(page, "echo served >index.html; python3 -m http.server 8000")
        expect(page.locator("#terminal")).to_contain_text("Serving HTTP")
        follow(page, "Summary")
        press(page, "Open a port")
        press(page, "Get a link")
        with page.expect_popup() as opened:
            follow(page, "Open it in a new tab")
        expect(opened.value.locator("body")).to_have_text("served")
        assert opened.value.url == f"{port}/"
        assert [(it["secure"], it["httpOnly"]) for it in page.context.cookies(port)] == [(True, True)]
