"""Steps that run in VMs: a Dockerfile's, from the command line, and those of the E2B SDK."""

import e2b
import pytest
from e2b import Sandbox, Template

from tests.support import images
from tests.support.waiting import until

DOCKERFILE = r"""
FROM small AS tools
ARG GREETING=hello
RUN <<EOF
mkdir -p /out/gone /out/replaced /etc
echo "$GREETING" > /out/greeting
touch /out/gone/a /out/replaced/old /out/removed
echo app:x:70:70::/srv:/bin/sh >> /etc/passwd
sleep 9999 &
EOF
COPY data/ /out/data/
RUN ["sh", "-c", "! pidof sleep && cd /out && rm -r gone replaced removed data/b && mkdir replaced"]
RUN --mount=type=cache,target=/cache --mount=source=data,target=/mounted cp /mounted/b /cache/
RUN --mount=type=cache,target=/cache <<EOF
#!/bin/sh -e
cp /cache/b /out/from-cache
head -c8 /dev/urandom | md5sum > /out/made
EOF

FROM tools
COPY --from=tools --chown=app /out/greeting /srv/
USER app
WORKDIR /srv/work
SHELL ["/bin/sh", "-ec"]
RUN cat <<EOF > who
$(id -u) $PWD $GREETING
EOF
COPY last /
EXPOSE 80
CMD cat who /srv/greeting /last /out/from-cache; find /out /cache /mounted 2>/dev/null | sort; cat /out/made
"""


@pytest.fixture(scope="module")
def small(shared_cluster, tmp_path_factory):
    archive = images.oci_archive(tmp_path_factory.mktemp("small") / "image.tar", [images.busybox_layer()])
    shared_cluster.said("build", "small", "--archive", archive)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_builds_at_once_run_each_step_once_and_a_rebuild_only_what_changed(cluster, small, tmp_path):
    data = {"data/a": "a", "data/b": "b\n", "data/c.log": "c", "last": "one\n"}
    write(tmp_path, {"Dockerfile": DOCKERFILE.replace("\n", "\r\n"), ".dockerignore": "**/*.log", **data})
    options = ["-f", tmp_path / "Dockerfile", "--build-arg", "GREETING=hi"]
    builds = [cluster.spawn_cli("build", name, *options) for name in ("app", "app", "twin")]
    said = [it.communicate(timeout=900) for it in builds]
    assert [it.returncode for it in builds] == [0] * 3, said
    assert b"Warning: line 29: EXPOSE has no effect" in said[0][0]
    versions = [
        it for name in ("app", "twin") for it in cluster.call("GET", f"templates/{name}/")["versions"]
    ]
    assert [it["layers"] for it in versions] == [versions[0]["layers"]] * 3  # One of them holds random bytes.

    (tmp_path / "last").write_text("two\n")
    steps = [it for it in cluster.said("build", "app", *options).splitlines() if "[line" in it]
    assert [it for it in steps if not it.endswith("(cached)")] == ["==> [line 28] COPY last /"]
    ended = cluster.reaches(cluster.submit(image="app"), "Succeeded")
    kept = ["", "/data", "/data/a", "/from-cache", "/greeting", "/made", "/replaced"]
    shown = cluster.said("logs", ended["id"]).splitlines()[:-1]
    assert shown == ["70 /srv/work hi", "hi", "two", "b", *(f"/out{it}" for it in kept)]


def test_a_sandbox_on_layers_resumes_on_another_node(cluster, small, tmp_path):
    write(tmp_path, {"Dockerfile": "FROM small\nCOPY a /a\nCOPY b /b", "a": "1", "b": "2"})
    cluster.said("build", "layered", "-f", tmp_path)
    sandbox = cluster.create(template="layered")
    cluster.execute(sandbox, "sh", "-c", "cat /a > /dev/shm/kept")
    cluster.said("pause", sandbox["id"])
    cluster.said("cordon", sandbox["node"])
    try:
        cluster.said("resume", sandbox["id"])
    finally:
        cluster.said("uncordon", sandbox["node"])
    assert cluster.get(sandbox)["node"] != sandbox["node"]
    assert cluster.execute(sandbox, "cat", "/dev/shm/kept", "/b")["stdout"] == "12"


def test_the_sdk_builds_a_template_whose_sandboxes_begin_with_its_server_up(cluster, sdk, tmp_path):
    write(tmp_path, {"site/index.html": "built", "site/notes.txt": "left out"})
    template = (
        Template(file_context_path=tmp_path)
        .from_template("base")
        .set_envs({"MODE": "sdk"})
        .set_workdir("/srv/app")
        .copy("site/*.html", "public/")
        .run_cmd("echo $MODE $(whoami) | tee made")
        .set_start_cmd("python3 -m http.server -d public 8000", e2b.wait_for_port(8000))
    )
    logs = []
    Template.build(template, "my_site:v1", cpu_count=1, memory_mb=512, on_build_logs=logs.append)
    assert "sdk user" in [it.message for it in logs]
    sandbox = Sandbox.create("my_site:v1")
    assert sandbox.commands.run("curl -s localhost:8000; ls public").stdout == "builtindex.html\n"
    assert sandbox.get_info().memory_mb == 512
    sandbox.kill()
    until(lambda: not cluster.call("GET", "sandboxes/")["results"])
    assert (Template.delete("my_site"), Template.exists("my_site")) == (True, False)


@pytest.mark.long
def test_a_failed_step_names_its_line_and_the_steps_before_it_stay_cached(cluster, small, tmp_path):
    write(tmp_path, {"Dockerfile": "FROM small\nRUN touch /a\nRUN echo the $((6 * 7)); exit 3"})
    for cached in (0, 1):
        failed = cluster.cli("build", "faulty", "-f", tmp_path, timeout=900)
        assert failed.stderr.decode().endswith("Line 3: The command ended with status 3.\nerror: the 42\n")
        assert failed.stdout.count(b"(cached)") == cached


@pytest.mark.long
def test_a_vm_stacks_the_most_layers_and_large_copies_reach_later_steps(cluster, small, tmp_path):
    steps = [f"RUN mkdir -p /a; echo {it} > /a/{it}; rm -f /a/{it - 2}" for it in range(40)]
    files = {f"many/{it}": "" for it in range(2500)}
    text = "\n".join(
        ["FROM small", *steps[:32], "COPY many /many", *steps[32:], "RUN ls /many | wc -l > /a/n"]
    )
    write(tmp_path, {"Dockerfile": text, **files})
    cluster.said("build", "deep", "-f", tmp_path, timeout=900)
    assert (
        cluster.execute(cluster.create(template="deep"), "sh", "-c", "cat /a/*")["stdout"] == "38\n39\n2500\n"
    )
