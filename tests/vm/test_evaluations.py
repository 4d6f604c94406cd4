"""Harbor, Inspect and E2B's command line, unmodified, as docs/evaluations.md has them."""

import json
import shutil

import pytest

from tests.support import images, mirror, outside
from tests.support.cluster import Cluster

pytestmark = pytest.mark.long

DOCKERFILE = """FROM debian:12
ENV GREETING=hello
WORKDIR /app
COPY name.txt .
RUN echo "$GREETING $(cat name.txt)" > /app/expected
"""
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

def scripted(*_):
    output = ModelOutput.from_content("scripted", "")
    output.usage = ModelUsage()  # Or it would download a tokenizer, to count.
    return output

@solver
def run():
    async def solve(state, generate):
        state = await generate(state)
        result = await sandbox().exec(["sh", "-c", state.input_text])
        state.output = ModelOutput.from_content("scripted", result.stdout + result.stderr)
        return state
    return solve

@task
def check():
    samples = [Sample(input={script!r}, target={target!r}) for _ in range({samples})]
    model = get_model("mockllm/model", custom_outputs=scripted)
    return Task(dataset=samples, solver=run(), scorer=includes(), model=model, sandbox=("e2b", {config!r}))
"""
COMPOSE = """
services:
  default:
    build: service
    command: sleep 9999
  web:
    build: service
    command: sh -c "mkdir /srv && echo served by web > /srv/index.html && exec httpd -f -h /srv"
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with images.Registry(folder := tmp_path_factory.mktemp("registry"), is_open=True) as registry:
        mirror.push(registry, folder, [mirror.built_in_layer("base")], "library/debian:12")
        yield registry


@pytest.fixture(scope="module")
def cluster(registry, tmp_path_factory):
    home = tmp_path_factory.mktemp("evaluations") / "home"
    with Cluster(home, "--node-memory=12Gi", CUBEWEB_DEFAULT_REGISTRY=registry.host) as cluster:
        cluster.end_pool()
        yield cluster


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_harbors_oracle_solves_a_task_with_its_own_dockerfile(cluster, tmp_path):
    verify = "cmp /app/expected /app/answer; echo $((! $?)) > /logs/verifier/reward.txt"
    task = {
        "task.toml": 'version = "1.0"\n[environment]\ncpus = 1\nmemory_mb = 512\n',
        "instruction.md": "Write the greeting to /app/answer.",
        "environment/Dockerfile": DOCKERFILE,
        "environment/name.txt": "harbor",
        "solution/solve.sh": "#!/bin/bash\necho hello harbor > /app/answer\n",
        "tests/test.sh": f"#!/bin/bash\n{verify}\n",
    }
    write(tmp_path / "task", task)
    harbor = outside.Client("harbor", cluster, tmp_path)
    for job, attempts in (("first", 2), ("again", 1)):
        options = ["--job-name", job, "--n-attempts", attempts]
        printed = harbor.said("harbor", "run", "-p", "task", "-a", "oracle", "-e", "e2b", *options)
        trials = [json.loads(it.read_text()) for it in tmp_path.glob(f"jobs/{job}/*/result.json")]
        assert [it["verifier_result"] for it in trials] == [{"rewards": {"reward": 1.0}}] * attempts, printed


def accuracy_of(cluster, folder, **task):
    (folder / "task.py").write_text(INSPECT_TASK.format(**task))
    inspect = outside.Client("inspect", cluster, folder)
    options = ["--model", "mockllm/model", "--log-format", "json", "--display", "plain"]
    printed = inspect.said("inspect", "eval", "task.py", *options, timeout=2400)
    log = json.loads(next(folder.glob("logs/*_check_*.json")).read_text())
    assert log["status"] == "success", printed
    return log["results"]["scores"][0]["metrics"]["accuracy"]["value"]


def test_inspect_passes_a_task_with_a_dockerfile(cluster, tmp_path):
    write(tmp_path, {"Dockerfile": DOCKERFILE, "name.txt": "inspect"})
    task = {"config": "Dockerfile", "script": "cat expected", "target": "hello inspect", "samples": 3}
    assert accuracy_of(cluster, tmp_path, **task) == 1


def test_inspect_passes_a_task_with_two_services(cluster, registry, tmp_path):
    mirror.push(registry, tmp_path, mirror.docker_layers(), "library/ubuntu:24.04")
    service = 'FROM scratch\nADD busybox.tar /bin/\nRUN ["/bin/busybox", "--install", "-s", "/bin"]\n'
    write(tmp_path / "task", {"compose.yaml": COMPOSE, "service/Dockerfile": service})
    with open(shutil.which("busybox"), "rb") as program:
        (tmp_path / "task/service/busybox.tar").write_bytes(
            images.layer(images.entry("busybox", program.read()))
        )
    task = {"config": "task/compose.yaml", "script": "wget -qO- web", "target": "served by web", "samples": 1}
    assert accuracy_of(cluster, tmp_path, **task) == 1


def test_e2bs_command_line_creates_and_lists_a_template(cluster, tmp_path):
    write(tmp_path, {"Dockerfile": DOCKERFILE, "name.txt": "command line"})
    cli = outside.Client("e2b-cli", cluster, tmp_path)
    cli.said("e2b", "template", "create", "from-cli", "--cpu-count", "1", "--memory-mb", "512")
    assert "from-cli" in cli.said("e2b", "template", "list")
    sandbox = cluster.create(template="from-cli")
    assert cluster.shell(sandbox, "cat expected") == "hello command line"
    cluster.delete(sandbox)
    cli.said("e2b", "template", "delete", "from-cli", "--yes")
    assert "from-cli" not in cli.said("e2b", "template", "list")
