"""Chromium, logged in to a real cluster's console."""

import contextlib
import shlex
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.cluster import CHECKOUT

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE_MILLISECONDS = 120_000

expect.set_options(timeout=PATIENCE_MILLISECONDS)


@contextlib.contextmanager
def chromium(host=None):
    """On a host of the test's own, every name leads to that host's loopback."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        if host:
            command = [*host.as_user, program, "--host-resolver-rules=MAP * 127.0.0.1", "--no-proxy-server"]
            (program := Path(folder, "chromium")).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            program.chmod(0o700)
        with playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
            yield browser


@contextlib.contextmanager
def logged_in(browser, cluster, *urls):
    """Fails on any error of a script, any breach of the policy, and any request to another host.

    `urls` are the hosts that it may ask, with the console's first, if that is not the cluster's own.
    """
    urls = urls or [cluster.url]
    with browser.new_context(base_url=urls[0], locale="en", ignore_https_errors=True) as context:
        faults = []
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        context.on("weberror", lambda it: faults.append(it.error))
        context.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
        context.on("request", lambda it: it.url.startswith((*urls, "data:")) or faults.append(it.url))
        page = context.new_page()
        page.goto("/")
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill((cluster.home / "admin-password").read_text().strip())
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("#connection")).to_have_text("Live")
        yield page
        assert faults == []


def serious_findings(page):
    """axe-core's, which is evaluated from outside since the page's policy would refuse it as a script."""
    if not page.evaluate("'axe' in window"):
        page.evaluate((CHECKOUT / "node_modules/axe-core/axe.min.js").read_text())
    violations = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
    return [
        f"{it['id']}: {node['html'][:160]} {node['failureSummary'][-160:]}"
        for it in violations
        if it["impact"] in ("serious", "critical")
        for node in it["nodes"][:3]
    ]


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).first.click()


def type_line(page, line):
    expect(page.locator("#terminal-status")).to_contain_text("Ctrl+Alt+Q")
    page.locator("#terminal").click()
    page.keyboard.type(f"{line}\n")
