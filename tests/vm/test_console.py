"""The console, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Notes every state that the table ever shows, however briefly.
RECORD_STATES = """() => {
    window.seen = [];
    new MutationObserver(() => {
        const now = document.querySelector("#sandboxes [data-field=state]")?.textContent ?? "gone";
        if (now !== seen.at(-1)) seen.push(now);
    }).observe(document.getElementById("sandboxes"), { childList: true, subtree: true });
}"""

expect.set_options(timeout=90_000)


@pytest.fixture
def page(cluster):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
    ):
        page = browser.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(cluster.url)
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill((cluster.home / "admin-password").read_text().strip())
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("#connection")).to_have_text("Live")
        yield page
        assert errors == []


def test_a_sandbox_comes_and_goes_with_no_reload(cluster, page):
    expect(page.locator("#nodes article")).to_have_count(2)
    accelerator = {"kvm": "KVM", "tcg": "Emulation"}[cluster.call("GET", "nodes/node-1/")["accelerator"]]
    expect(page.locator("#nodes article").first).to_contain_text(accelerator)
    page.evaluate(RECORD_STATES)
    assert cluster.cli("run", "base", "--", "uname", "-r").returncode == 0
    expect(page.get_by_text("There are no sandboxes")).to_be_visible()
    page.wait_for_function("() => seen.at(-1) === 'gone'")
    assert page.evaluate("seen") == ["Pending", "Starting", "Running", "Terminating", "gone"]


def test_a_guests_words_stay_text(cluster, page):
    cluster.submit(command=["<img src=x>"])
    expect(page.locator("#sandboxes")).to_contain_text("<img src=x>: command not found")
    expect(page.locator("#sandboxes img")).to_have_count(0)


def test_the_page_catches_up_after_losing_its_socket(cluster, page):
    (web,) = cluster.processes("cubeweb.serve")
    web.kill()
    expect(page.locator("#connection")).to_have_text("Reconnecting")
    cluster.submit(name="meanwhile", requests={"cpu": 60})
    expect(page.locator("#sandboxes")).to_contain_text("Insufficient cpu")
    expect(page.locator("#connection")).to_have_text("Live")


def test_the_socket_takes_a_cookie_only_from_its_own_pages(cluster, page):
    cookies = {"Cookie": "; ".join(f"{it['name']}={it['value']}" for it in page.context.cookies())}

    def open_socket(origin):
        return connect(
            f"ws{cluster.url.removeprefix('http')}/ws/live/",
            origin=origin,
            additional_headers=cookies,
            proxy=None,
        )

    with open_socket(cluster.url) as socket:
        assert '"snapshot"' in socket.recv(60)
    for foreign in ("http://127.0.0.1:1", "http://elsewhere.invalid", None):
        with pytest.raises(InvalidStatus):
            open_socket(foreign)
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Username")).to_be_visible()
    with pytest.raises(InvalidStatus):
        open_socket(cluster.url)


def test_the_api_documentation_needs_no_outside_host(cluster, page):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/api/v1/sandboxes/{id}/exec/").first).to_be_visible()
    assert [url for url in requested if not url.startswith((cluster.url, "data:"))] == []
