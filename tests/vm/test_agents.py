"""The recipes of docs/agents.md as they stand there, each after the code of a scripted model."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import outside
from tests.support.cluster import CHECKOUT
from tests.support.waiting import until

pytestmark = pytest.mark.long

CLIENTS = Path(__file__).with_name("clients")


def two_sessions(cluster, folder, name, heading, model):
    """What each printed. They run at once, and must each use a sandbox of their own and remove it."""
    section = (CHECKOUT / "docs/agents.md").read_text().partition(f"## {heading}\n")[2]
    assert all(it in section.partition("```")[0] for it in outside.CLIENTS[name]["pip"])
    recipe = re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    (script := folder / "session.py").write_text((CLIENTS / model).read_text() + recipe)
    client = outside.Client(name, cluster, folder)
    with ThreadPoolExecutor() as pool:
        printed = list(pool.map(lambda _: client.said("python", script), range(2)))
    ids = {re.search(r"\bin (s[a-z0-9]{19})\b", it)[1] for it in printed}
    until(lambda: not cluster.call("GET", "sandboxes/")["results"])
    deleted = cluster.call("GET", "sandboxes/", state="Deleted", limit=1000)["results"]
    assert len(ids & {it["id"] for it in deleted}) == 2
    return printed


def test_openai_agents(cluster, tmp_path):
    for printed in two_sessions(cluster, tmp_path, "openai-agents", "OpenAI Agents SDK", "openai_model.py"):
        assert ("sum 42" in printed, "heard typed" in printed) == (True, True), printed


def test_smolagents(cluster, tmp_path):
    cluster.said("build", "code-interpreter-v1", timeout=1500)
    for printed in two_sessions(cluster, tmp_path, "smolagents", "smolagents", "smolagents_model.py"):
        assert re.search("^sum 42 in ", printed, re.MULTILINE), printed


def test_deepagents(cluster, tmp_path):
    for printed in two_sessions(cluster, tmp_path, "deepagents", "Deep Agents", "deepagents_model.py"):
        assert ("sum 42" in printed, printed.count("print('sum', 20 + 22)")) == (True, 2), printed
