"""What people do in the console is not lost, in Chromium and on a real cluster."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import follow, press, type_line
from tests.support.waiting import until

SCREEN = "#terminal .xterm-rows"


def test_the_shell_outlives_tabs_reloads_snapshots_and_pauses(cluster, page):
    sandbox, screen, status = (
        cluster.create(name="box"),
        page.locator(SCREEN),
        page.locator("#terminal-status"),
    )
    page.goto(f"/sandboxes/{sandbox['id']}/terminal/")
    # The question about the cursor must not be answered again at each return.
    type_line(
        page,
        r"mine=kept; printf '\e[6n'; read -rsd R; python3 -m http.server 8000 2>/dev/null & echo up$((1))",
    )
    expect(screen).to_contain_text("up1")

    def snapshot():
        cluster.call("POST", "sandboxes/box/snapshots/", {"name": "of-the-shell"})

    def pause():
        press(page, "Pause")
        expect(status).to_contain_text("The shell is kept")
        press(page, "Resume")

    def other_tab():
        follow(page, "Summary")
        follow(page, "Terminal")

    for number, interruption in enumerate((other_tab, page.reload, snapshot, pause)):
        interruption()
        expect(screen).to_contain_text("up1")
        type_line(page, f"echo $mine-{number}-$(jobs -r | wc -l)")
        expect(screen).to_contain_text(f"kept-{number}-1")
    assert screen.inner_text().count("up1") == 1
    cluster.call("DELETE", "snapshots/of-the-shell/")

    page.once("dialog", lambda it: it.accept())
    press(page, "New shell")
    expect(screen).not_to_contain_text("up1")
    type_line(page, 'echo "[$mine]"; exit')
    expect(screen).to_contain_text("[]")
    expect(status).to_have_text("The shell has ended.")


@pytest.mark.long
def test_a_shell_that_was_left_at_its_prompt_lets_the_sandbox_sleep(cluster, page):
    sandbox = cluster.create()
    sleeper = cluster.create(idle_after=3, on_idle="Pause")
    page.goto(f"/sandboxes/{sleeper['id']}/terminal/")
    type_line(page, "echo before$((1))")
    expect(page.locator(SCREEN)).to_contain_text("before1")
    page.goto(f"/sandboxes/{sandbox['id']}/")
    cluster.reaches(sleeper, "Paused")
    page.go_back()
    expect(page.locator(SCREEN)).to_contain_text("before1")


def test_ticks_stay_with_their_rows_and_a_double_click_acts_once(cluster, page):
    for name in "bcd":
        cluster.submit(name=name, scheduler_name="nobody")
    page.goto("/sandboxes/?sort=name")
    page.get_by_role("checkbox", name="c", exact=True).check()
    follow(page, "d")
    cluster.submit(name="a", scheduler_name="nobody")
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(4)
    assert page.locator("tbody :checked").evaluate_all("all => all.map(it => it.ariaLabel)") in ([], ["c"])

    page.goto("/nodes/node-2/")
    page.get_by_role("button", name="Cordon").click()
    undo = page.get_by_role("button", name="Uncordon")
    undo.dispatch_event("click", {"detail": 2})  # The second click, once the button has changed.
    page.get_by_role("button", name="Drain").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    assert cluster.call("GET", "nodes/node-2/")["cordoned"]
    cluster.call("PATCH", "nodes/node-2/", {"cordoned": False})


def drop(page, *paths):
    """As a file manager does it."""
    box, tools = page.locator("#files").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        tools.send(
            "Input.dispatchDragEvent", {"type": step, "x": box["x"] + 50, "y": box["y"] + 70, "data": data}
        )


def test_files_are_dropped_edited_and_never_overwritten_unasked(cluster, page, tmp_path):
    sandbox, dialog, asked = cluster.create(), page.get_by_role("dialog"), []
    cluster.shell(sandbox, r"touch f{100..320}; echo old >zz; printf '\n\xef\xbb\xbfone\r' >a-mixed")
    cluster.shell(sandbox, r"printf '\r\n\xe4\xbd\xa0 one\r\n' >a.txt; chmod 750 a.txt")
    page.goto(f"/sandboxes/{sandbox['id']}/files/")
    expect(page.get_by_role("link", name="f100")).to_be_visible()
    page.on("dialog", lambda it: (asked.append(it.message), it.dismiss()))
    (tmp_path / "zz").write_text("new")
    with page.expect_event("dialog"):
        page.locator("#chosen").set_input_files(tmp_path / "zz")

    (tmp_path / "tree/empty").mkdir(parents=True)
    for number in range(3):
        (tmp_path / f"tree/{number}.txt").write_text(str(number))
    drop(page, tmp_path / "tree")
    expect(page.locator("#toasts")).to_contain_text("Uploaded: tree")
    assert cluster.shell(sandbox, "cat zz tree/*.txt; ls -d tree/*/") == "old\n012tree/empty/"
    assert [it.split()[-1] for it in asked] == ["zz"]

    press(page, "New folder")
    dialog.get_by_label("Name").fill("tree")
    press(dialog, "Create")
    expect(dialog).to_contain_text("That folder already exists.")
    press(dialog, "Cancel")
    press(page, "Edit a-mixed")
    expect(dialog).to_contain_text("one kind of line end")
    press(dialog, "Close")

    press(page, "Edit a.txt")
    expect(box := dialog.get_by_label("Content")).to_have_value("\n你 one\n")
    box.fill("\n你 two\n")
    cluster.shell(sandbox, r"printf 'theirs\r\n' >>a.txt")
    press(dialog, "Save")
    expect(dialog).to_contain_text("It was changed after you opened")
    press(dialog, "Save")
    expect(dialog).to_be_hidden()
    assert cluster.shell(sandbox, r"tr '\r\n' RN <a.txt; stat -c %a a.txt") == "RN你 twoRN750"


def test_logs_signals_errors_menus_and_ports_say_what_is_so(cluster, page):
    progress = r"trap '' TERM; printf 'at 10%%\rat 99%%\rok\r\nnext\r'; sleep 600"
    sandbox, dialog = cluster.create(name="box", command=["sh", "-c", progress]), page.get_by_role("dialog")
    page.goto(f"/sandboxes/{sandbox['id']}/logs/")
    expect(page.get_by_role("log")).to_have_text("ok 99%\nnext")

    follow(page, "Terminal")
    page.get_by_text("Running commands").click()
    page.locator("#processes li", has_text="trap").get_by_role("button").click()
    press(dialog, "Send")
    expect(page.locator("#toasts")).to_contain_text("still runs")

    page.set_viewport_size({"width": 400, "height": 800})
    page.get_by_label("More").click()
    until(lambda: page.locator("#more > div").bounding_box()["x"] >= 0)

    page.goto("/apply/")
    page.get_by_label("Manifest").fill("apiVersion: v1\n" + "# a comment\n" * 60 + "kind: Nonsense\n")
    press(page, "Apply")
    expect(page.locator(".numbered pre")).to_have_text(re.compile(r"^1\s2\s.*\s63$", re.DOTALL))
    box = page.get_by_label("Manifest")
    assert box.evaluate("it => it.value.slice(it.selectionStart, it.selectionEnd)") == "kind: Nonsense"
    assert box.evaluate("it => it.scrollTop") > 0

    link = cluster.call("GET", "sandboxes/box/ports/8000/")["link"]
    with page.context.browser.new_context() as visitor:
        (tab := visitor.new_page()).goto(link)
        expect(tab.locator("h1")).to_have_text("Nothing listens on port 8000")
        cluster.call("POST", "sandboxes/box/pause/?wait=true")
        tab.reload()
        expect(tab.locator("h1")).to_have_text("The sandbox is paused")


def test_what_is_done_before_the_scripts_have_loaded_takes_effect(cluster, page):
    @contextlib.contextmanager
    def still_loading(path):
        held = []
        page.route("**/htmx.min*.js", lambda it: held.append(it), times=1)
        page.goto(path, wait_until="commit")
        yield
        held[0].continue_()

    sandbox = cluster.create(name="early", command=["sleep", "600"])
    with still_loading(f"/sandboxes/{sandbox['id']}/terminal/"):
        page.get_by_text("Running commands").click()
    expect(page.locator("#processes")).to_contain_text("sleep 600")

    with still_loading("/sandboxes/"):
        expect(page.locator("#results")).to_contain_text("early")
        page.locator("#filters [name=q]").fill("another")
    expect(page.locator("#results")).not_to_contain_text("early")
