"""The console, in Chromium, on a real cluster."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import images
from tests.support.browser import follow, press, serious_findings, type_line
from tests.support.tenants import MARKUP

BASH = "#terminal .xterm-rows"


@pytest.fixture
def nodes(cluster):
    yield
    for name in ("node-1", "node-2"):
        cluster.call("PATCH", f"nodes/{name}/", {"taints": [], "cordoned": False})


@pytest.fixture
def urgent(cluster):
    cluster.call("POST", "priority-classes/", {"name": "console-urgent", "value": 100})
    yield "console-urgent"
    cluster.call("DELETE", "priority-classes/console-urgent/")


def test_a_sandbox_from_the_form_to_its_deletion(cluster, page, tmp_path):
    dialog, heading = page.get_by_role("dialog"), page.locator("h1")
    follow(page, "New sandbox")
    page.get_by_label("Name", exact=True).fill("box")
    page.get_by_label("CPU request").fill("3")
    expect(page.locator("#preview")).to_contain_text("Insufficient cpu")
    page.get_by_label("CPU request").fill("100m")
    expect(page.locator("#preview")).to_contain_text("It would run on one of 2 equal nodes")
    page.keyboard.press("Enter")
    expect(heading).to_have_text("box Running")
    expect(page.locator("usage-chart output").nth(1)).to_contain_text("Mi")

    follow(page, "Terminal")
    type_line(page, "echo $((6 * 7)) > answer; echo said $(cat answer) in $COLUMNS")
    wide = re.compile(r"said 42 in (\d+)")
    expect(page.locator(BASH)).to_contain_text(wide)
    columns = int(wide.search(page.locator(BASH).inner_text())[1])
    type_line(
        page,
        f"until (( $(stty size | cut -d' ' -f2) < {columns} )); do sleep 0.1; done; echo narrow$((1 + 1))",
    )
    page.set_viewport_size({"width": 900, "height": 720})
    expect(page.locator(BASH)).to_contain_text("narrow2")
    page.keyboard.press("Control+Alt+q")
    expect(page.get_by_role("button", name="New shell")).to_be_focused()

    follow(page, "Files")
    (file := tmp_path / "<img src=x> #1 & ü?.bin").write_bytes(content := bytes(range(256)) * 8192)
    page.locator("#chosen").set_input_files(file)
    with page.expect_download() as download:
        follow(page, file.name)
    assert download.value.path().read_bytes() == content
    press(page, "Delete answer")
    press(dialog, "Delete")
    expect(page.get_by_role("link", name="answer")).to_have_count(0)

    press(page, "Snapshot")
    press(dialog, "Take it")
    expect(page.locator("#toasts")).to_contain_text("The snapshot is saved.")
    press(page, "Pause")
    expect(heading).to_have_text("box Paused")
    press(page, "Resume")
    expect(page.get_by_role("link", name=file.name)).to_be_visible()
    press(page, "Extend")
    dialog.get_by_label("Time left").fill("soon")
    press(dialog, "Save")
    expect(dialog.get_by_label("Time left")).to_have_accessible_description(re.compile("not a duration"))
    dialog.get_by_label("Time left").fill("3h")
    press(dialog, "Save")
    expect(dialog).to_be_hidden()
    press(page, "Fork")
    press(dialog, "Fork")
    expect(heading).to_have_text(re.compile(r"box-\w+ Running"))
    press(page, "Delete")
    expect(dialog).to_contain_text("Delete the sandbox box-")
    press(dialog, "Delete")
    expect(page.locator("tbody th a")).to_have_text(["box"])
    assert cluster.call("GET", "sandboxes/box/")["lifetime"] > 3 * 3600
    follow(page, "Snapshots")
    page.get_by_role("button", name="Delete").click()
    press(dialog, "Delete")
    expect(page.get_by_text("There are no snapshots")).to_be_visible()


def test_a_preemption_and_the_resume_are_seen_on_the_map(cluster, page, urgent):
    whole_node = {"node_selector": {"kubernetes.io/hostname": "node-1"}, "requests": {"cpu": "1500m"}}
    victim = cluster.create(name="victim", **whole_node)
    follow(page, "Cluster map")
    segment = page.locator(f"article:has-text('node-1') #cpu-{victim['id']}")
    expect(segment).to_have_class("good")
    preemptor = cluster.create(name="preemptor", priority_class=urgent, **whole_node)
    expect(page.locator("#waiting")).to_contain_text("victim · saved")
    expect(segment).to_have_count(0)
    page.locator(f"#cpu-{preemptor['id']}").click()
    follow(page, "Why here")
    expect(page.get_by_text("Preempts 1 sandbox on node-1")).to_be_visible()
    follow(page, "victim")
    cluster.delete(preemptor)
    expect(page.locator("h1")).to_have_text("victim Running")
    expect(page.locator(".timeline")).to_contain_text("Resumed")


def test_a_taint_and_a_drain_show_what_they_will_do_and_then_do_it(cluster, page, nodes):
    sandbox, dialog = cluster.create(name="mover"), page.get_by_role("dialog")
    first, second = sorted(("node-1", "node-2"), key=lambda name: name != sandbox["node"])
    cluster.shell(sandbox, "echo kept > /dev/shm/memory")
    page.goto(f"/nodes/{first}/")
    press(page, "Edit Taints")
    press(dialog, "Add")
    page.keyboard.type("repair")
    dialog.get_by_label("Effect").select_option("NoExecute")
    press(dialog, "Save")
    expect(dialog.locator("tbody")).to_contain_text("mover")
    assert cluster.call("GET", f"nodes/{first}/")["taints"] == []
    press(dialog, "Evict them and save")
    expect(page.get_by_text("None runs here.")).to_be_visible()
    cluster.reaches(sandbox, "Running", node=second)
    press(page, "Edit Taints")
    press(dialog, "Remove this row")
    press(dialog, "Save")
    expect(page.get_by_text("any sandbox may come here")).to_be_visible()

    page.goto(f"/nodes/{second}/")
    press(page, "Drain")
    expect(dialog.locator("tbody")).to_contain_text(f"Moves to {first}")
    press(dialog, "Drain")
    expect(page.get_by_text("None runs here.")).to_be_visible()
    expect(page.locator("h1")).to_contain_text("Cordoned")
    cluster.reaches(sandbox, "Running", node=first)
    assert cluster.shell(sandbox, "cat /dev/shm/memory") == "kept"


def test_an_update_leaves_focus_ticks_scroll_and_selected_text(cluster, page):
    for number in range(30):
        cluster.submit(name=f"idle-{number:02}", scheduler_name="nobody")
    follow(page, "Sandboxes")
    page.get_by_role("searchbox", name="Search").press_sequentially("idle")
    expect(page).to_have_url(re.compile(r"/sandboxes/\?q=idle$"))
    follow(page, "Name")
    (box := page.get_by_role("checkbox", name="idle-25")).check()
    top = box.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    cluster.submit(name="idle-0-before", scheduler_name="nobody")
    expect(page.locator("tbody tr")).to_have_count(31)
    expect(box).to_be_focused()
    expect(box).to_be_checked()
    assert box.bounding_box()["y"] == pytest.approx(top, abs=2)

    page.get_by_role("link", name="idle-24").select_text()
    cluster.call("DELETE", "sandboxes/idle-24/")
    expect(page.locator("#connection")).to_have_text("Held while text is selected")
    assert page.evaluate("getSelection().toString()") == "idle-24"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("tbody tr")).to_have_count(30)

    page.get_by_role("checkbox", name="idle-26").check()
    press(page, "Delete")
    expect(page.get_by_role("dialog").locator("li strong")).to_have_text(["idle-25", "idle-26"])
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator("tbody tr")).to_have_count(28)


def test_a_guests_words_stay_text(cluster, page):
    sandbox = cluster.create(command=["sh", "-c", 'echo "$0"; sleep 600', MARKUP])
    page.goto(f"/sandboxes/{sandbox['id']}/logs/")
    expect(page.get_by_role("log")).to_have_text(MARKUP)
    cluster.shell(sandbox, r"touch $'<b>bad\xff'; ln -s '<i>' link")
    follow(page, "Files")
    expect(page.locator("#folder")).to_contain_text("<b>bad?")
    expect(page.locator("#folder")).to_contain_text("→ <i>")


@pytest.mark.long
def test_a_build_log_is_live(cluster, page):
    page.goto("/templates/new/")
    page.get_by_label("Name", exact=True).fill("watched")
    page.get_by_label("Commands").fill("echo begun-$((1 + 1)); sleep 600")
    press(page, "Build")
    expect(page.get_by_role("log")).to_contain_text("begun-2")
    press(page, "Call off 1")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator("h1")).to_have_text("watched Failed")
    cluster.delete_all()
    cluster.call("DELETE", "templates/watched/")


def test_the_page_catches_up_after_losing_its_socket(cluster, page):
    (web,) = cluster.processes("cubeweb.serve")
    web.kill()
    expect(page.get_by_text("The connection is lost")).to_be_visible()
    cluster.submit(name="meanwhile", requests={"cpu": 60})
    expect(page.locator("#work")).to_contain_text("Insufficient cpu")
    expect(page.locator("#connection")).to_have_text("Live")


@pytest.mark.long
def test_logging_out_closes_the_terminal_in_another_tab(cluster, page):
    sandbox, other = cluster.create(), page.context.new_page()
    other.goto(f"/sandboxes/{sandbox['id']}/terminal/")
    type_line(other, "echo open$((1 + 1))")
    expect(other.locator(BASH)).to_contain_text("open2")
    page.get_by_label("Account").click()
    press(page, "Log out")
    expect(other.get_by_label("Username")).to_be_visible()
    expect(other.locator("#terminal")).to_have_count(0)


@pytest.mark.long
def test_every_page_passes_axe_and_fits_a_phone(cluster, page):
    box = cluster.create(name="box", labels={"app": "a"})
    waiting = cluster.submit(requests={"cpu": 60})
    cluster.call("POST", "deployments/", {"name": "web", "sandbox": {"scheduler_name": "nobody"}})
    paths = page.locator("#menu ul:not(.last) a").evaluate_all("links => links.map(it => it.pathname)")
    paths += [
        f"/sandboxes/{box['id']}/{tab}" for tab in ("", "why/", "terminal/", "files/", "logs/", "yaml/")
    ]
    paths += [
        f"/sandboxes/{waiting['id']}/why/",
        "/sandboxes/new/",
        "/nodes/node-1/",
        "/deployments/default/web/",
    ]
    paths += [
        "/timeline/",
        "/templates/1/",
        "/templates/new/",
        "/projects/default/",
        "/nodes/node-1/drain/",
        "/nowhere/",
    ]
    findings = []
    for path in paths:
        page.goto(path)
        expect(page.locator(".loading:visible")).to_have_count(0)
        for scheme, width in (("light", 1280), ("dark", 400)):
            page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            page.set_viewport_size({"width": width, "height": 800})
            findings += [(path, scheme, it) for it in serious_findings(page)]
            if page.evaluate("document.documentElement.scrollWidth") > width:
                findings.append((path, f"wider than {width}"))
    page.goto("/nodes/node-1/")
    press(page, "Edit Taints")
    press(page.get_by_role("dialog"), "Add")
    findings += serious_findings(page)
    assert "\n".join(map(str, findings)) == ""


@pytest.mark.long
def test_the_api_reference_and_django_admin_load_under_the_policy(page):
    follow(page, "API reference")
    page.get_by_placeholder("Filter by tag").fill("sandboxes")
    expect(page.get_by_text("/api/v1/sandboxes/{id}/exec/").first).to_be_visible()
    page.goto("/admin/nodes/node/")
    follow(page, "node-1")
    expect(page.get_by_text("Add another Taint")).to_be_visible()


@pytest.mark.long
def test_the_accessibility_check_can_fail(page):
    page.evaluate("document.querySelector('main').append(document.createElement('button'))")
    assert [it.partition(":")[0] for it in serious_findings(page)] == ["button-name"]


@pytest.mark.long
def test_a_deployment_takes_its_image_from_a_registry(cluster, page, tmp_path):
    archive = images.oci_archive(tmp_path / "app.tar", [images.busybox_layer()], Env=["PATH=/bin"])
    with images.Registry(tmp_path) as registry:
        page.goto("/deployments/new/")
        page.get_by_label("Name", exact=True).fill("pulled")
        page.get_by_label("Command", exact=True).fill("sleep 600")
        page.get_by_label("Replicas").fill("1")
        page.get_by_text("Source and program").click()
        page.get_by_label("Or an image").fill(registry.push(archive, "team/app:1.0"))
        press(page, "Create")
        expect(page.locator("#replicas")).to_contain_text("authentication required")
        page.goto("/projects/default/")
        page.locator("[data-open$='/logins/new/']").click()
        typed = {"Registry": registry.host, "Username": images.USERNAME, "Password": images.PASSWORD}
        for label, text in typed.items():
            page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
        press(page.get_by_role("dialog"), "Save")
        expect(page.get_by_role("dialog")).to_be_hidden()
        page.goto("/deployments/default/pulled/")
        expect(page.locator("#replicas")).to_contain_text("1 of 1 available")
    (replica,) = cluster.call("GET", "sandboxes/")["results"]
    cluster.delete_all()
    cluster.said("delete", "template", replica["template"])
    cluster.said("delete", "login", registry.host)
