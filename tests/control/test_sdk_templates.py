"""The SDK's own `Template` class, with steps that need no VM."""

import e2b
import httpx
import pytest
from e2b import Template

from apps.sandboxes import models
from tests.control.conftest import caller
from tests.support.builds import built, carry_out_all, files_of, newest, root_of, upload
from tests.support.images import entry, layer


@pytest.fixture(autouse=True)
def sdk(server, api, monkeypatch):
    urls = {"API": "", "SANDBOX": "/sandbox", "VOLUME_API": "/volume"}
    for name, path in urls.items():
        monkeypatch.setenv(f"E2B_{name}_URL", f"http://{server}/e2b{path}")
    monkeypatch.setenv("E2B_DOMAIN", "cubeweb.invalid")
    monkeypatch.setenv("E2B_API_KEY", key_of(api))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    built(api, "os", dockerfile="FROM scratch\nCOPY . /", context=upload(layer(entry("os", b"1"))))


def key_of(client):
    return client.defaults["HTTP_AUTHORIZATION"].split()[-1]


def build(name, template=None, **options):
    template = template or Template().from_template("os").set_workdir("/srv")
    info = Template.build_in_background(template, name, **options)
    carry_out_all()
    return info


def tags(name):
    return {it.tag: it.build_id for it in Template.get_tags(name)}


def test_a_background_build_copies_files_and_reports_its_log(tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("src/a.py", "src/b.txt", "run"):
        (tmp_path / name).write_text(name)
    template = Template(file_context_path=tmp_path).from_template("os").set_user("app").set_workdir("/srv")
    template = template.copy("src/*.py", "lib/").copy("run", "/bin/run", user="root", mode=0o755)
    assert not Template.exists("app")
    info = Template.build_in_background(template, "app", cpu_count=3, memory_mb=768)
    assert Template.get_build_status(info).status == "building"
    carry_out_all()

    status, root = Template.get_build_status(info), root_of(newest("app"))
    assert (status.status, Template.exists("app")) == ("ready", True)
    assert any("COPY src/*.py" in it.message for it in status.log_entries)
    assert len(Template.get_build_status(info, logs_offset=1).log_entries) == len(status.log_entries) - 1
    placed = {
        name: (it.uid, content) for name, (it, content) in root.items() if name.endswith((".py", "txt"))
    }
    assert placed == {"srv/lib/a.py": (1000, b"src/a.py")}
    assert (root["bin/run"][0].uid, root["bin/run"][0].mode) == (0, 0o755)
    assert (newest("app").limits["cpu"], newest("app").limits["memory"]) == (3000, 768 << 20)

    first = newest("app").layers
    build("app", template)
    assert (newest("app").layers, "(cached)" in newest("app").build.log) == (first, True)
    build("app", template, skip_cache=True)
    assert "(cached)" not in newest("app").build.log


def test_tags_move_between_builds_and_name_parents(tmp_path):
    def with_text(text):
        (tmp_path / "which").write_text(text)
        return Template(file_context_path=tmp_path).from_template("os").copy("which", "/")

    one = build("app:v1", with_text("one"), tags=["stable"]).build_id
    two = build("app", with_text("two")).build_id
    assert tags("app") == {"v1": one, "stable": one, "default": two}
    assert Template.assign_tags("app:default", ["stable", "2"]).build_id == two
    Template.remove_tags("app", "2")
    assert tags("app") == {"v1": one, "stable": two, "default": two}
    for reference, text in (("app:v1", b"one"), ("app", b"two")):
        build("child", Template().from_template(reference).set_workdir("/srv"))
        assert files_of(newest("child"))["which"] == text
    with pytest.raises(e2b.TemplateException, match="does not exist"):
        Template.assign_tags("app:v9", "stable")


def test_a_failed_build_names_its_step_and_does_not_exist(tmp_path):
    (tmp_path / "a").write_text("")
    template = Template(file_context_path=tmp_path).from_template("os").set_workdir("/srv")
    status = Template.get_build_status(build("app", template.copy("a", "/a", user="nobody-here")))
    assert (status.status, status.reason.step, Template.exists("app")) == ("error", "2", False)
    assert "no user named 'nobody-here'" in status.reason.message


def test_templates_are_listed_and_deleted_only_in_their_project(server, api):
    def listed(client):
        headers = {"X-API-Key": key_of(client)}
        answer = httpx.get(f"http://{server}/e2b/templates", headers=headers, trust_env=False)
        return {it["templateID"]: it["buildStatus"] for it in answer.json()}

    build("app")
    stranger, viewer = caller("other", "elsewhere", role="member"), caller("guest", role="viewer")
    assert (listed(viewer), listed(stranger)) == ({"os": "ready", "app": "ready"}, {})
    assert not Template.exists("app", api_key=key_of(stranger))
    assert not Template.delete("app", api_key=key_of(stranger))
    with pytest.raises(e2b.BuildException, match="403"):
        build("app", api_key=key_of(viewer))
    assert Template.delete("app")
    assert not models.Template.objects.filter(name="app").exists()


def test_a_link_for_an_upload_needs_a_member_and_ends_with_the_key(server):
    def link(client):
        headers = {"X-API-Key": key_of(client)}
        return httpx.get(f"http://{server}/e2b/templates/app/files/abc", headers=headers, trust_env=False)

    member, stranger = caller("dev", role="member"), caller("other", "elsewhere", role="member")
    assert link(caller("guest", role="viewer")).status_code == 403
    url = link(member).json()["url"]
    assert httpx.put(url, content=b"files", trust_env=False).status_code == 200
    assert [link(it).json()["present"] for it in (member, stranger)] == [True, False]
    member.token.delete()
    assert httpx.put(url, content=b"others", trust_env=False).status_code == 403
