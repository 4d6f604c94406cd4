"""Chromium, logged in to a real cluster's console."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.support.cluster import CHECKOUT

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE_MILLISECONDS = 120_000

expect.set_options(timeout=PATIENCE_MILLISECONDS)


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
    ):
        yield browser


@contextlib.contextmanager
def logged_in(browser, cluster):
    """Fails on any error of a script, any breach of the policy, and any request to another host."""
    with browser.new_context(base_url=cluster.url, locale="en") as context:
        faults = []
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        context.on("weberror", lambda it: faults.append(it.error))
        context.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
        context.on("request", lambda it: it.url.startswith((cluster.url, "data:")) or faults.append(it.url))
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
