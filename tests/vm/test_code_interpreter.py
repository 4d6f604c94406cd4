"""`run_code`, through the unchanged SDKs."""

import base64
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import e2b
import pytest
from e2b_code_interpreter import Sandbox

from tests.support.waiting import until

ONE_NODE = {"cubeweb/node-selector": "kubernetes.io/hostname=node-1"}  # Each node would make a snapshot.
DRAW = """
import numpy, os, random, uuid
print(os.urandom(8).hex(), uuid.uuid4(), random.random(), numpy.random.rand())"""


@pytest.fixture
def create(sdk):
    """The first use builds the template, and the SDK is told to come back."""

    def when_built(**options):
        def attempt():
            try:
                return Sandbox.create(metadata=ONE_NODE, **options)
            except e2b.ServiceBusyException as busy:
                if "Try again" not in str(busy):
                    raise

        return until(attempt, 1500)

    return when_built


def test_state_output_errors_and_rich_results(create):
    sandbox = create(envs={"OWN": "sandbox"})
    first = sandbox.run_code(
        "import os, sys; x = 20; print('out'); print('err', file=sys.stderr)\n"
        "os.system('echo $OWN $ONCE'); x + 1",
        envs={"ONCE": "cell"},
    )
    assert ("".join(first.logs.stdout), first.logs.stderr, first.text) == (
        "out\nsandbox cell\n",
        ["err\n"],
        "21",
    )
    second = sandbox.run_code("{'x': x * 2, 'once': os.environ.get('ONCE')}")
    assert (second.results[0].json, second.execution_count) == (
        {"x": 40, "once": None},
        first.execution_count + 1,
    )

    error = sandbox.run_code("def divide():\n    return 1 / 0\ndivide()").error
    assert (error.name, error.value, "return 1 / 0" in error.traceback) == (
        "ZeroDivisionError",
        "division by zero",
        True,
    )
    assert sandbox.run_code("def (").error.name == "SyntaxError"

    (picture,) = sandbox.run_code("import matplotlib.pyplot as plt; plt.plot([1, 3]); plt.show()").results
    assert base64.b64decode(picture.png).startswith(b"\x89PNG")
    assert (picture.chart.type, picture.chart.elements[0].points) == ("line", [(0, 1), (1, 3)])
    (table,) = sandbox.run_code("import pandas; pandas.DataFrame({'a': [1, None]})").results
    assert ("<table" in table.html, table.data) == (True, {"a": [1, None]})
    assert len("".join(sandbox.run_code("print('é' * 2_000_000)").logs.stdout)) == 2_000_001


@pytest.mark.long
def test_each_kind_of_chart(create):
    sandbox = create()

    def chart(code):
        cell = f"import matplotlib.pyplot as plt, numpy, pandas, datetime\n{code}\nplt.show()"
        execution = sandbox.run_code(cell)
        assert not execution.error, execution.error
        (result,) = execution.results
        assert result.png
        return result.chart

    def rows(code):
        return [tuple(vars(it).values()) for it in chart(code).elements]

    line = chart(
        "plt.plot([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)], [1, numpy.nan], label='a')\n"
        "plt.axhline(2); plt.yscale('log'); plt.title('T'); plt.xlabel('Day'); plt.ylabel('Mass (kg)')"
    )
    assert (line.title, line.x_label, line.x_unit, line.y_unit) == ("T", "Day", None, "kg")
    assert (line.x_scale, line.y_scale, len(line.x_ticks)) == ("datetime", "log", len(line.x_tick_labels))
    assert [(it.label, it.points) for it in line.elements] == [
        ("a", [("2024-01-01T00:00:00+00:00", 1), ("2024-01-02T00:00:00+00:00", None)])
    ]
    monthly = "pandas.Series([4, 5], pandas.date_range('2024-01-01', periods=2, freq='MS')).plot()"
    assert [(x[:10], y) for x, y in chart(monthly).elements[0].points] == [
        ("2024-01-01", 4),
        ("2024-02-01", 5),
    ]
    assert rows("plt.plot(['x', 'y'], [1, 2])") == [("Line 0", [("x", 1), ("y", 2)])]
    dots = chart("plt.colorbar(plt.scatter([1, 2], [3, 4], c=[5, 6]))")
    assert (dots.type, dots.elements[0].points) == ("scatter", [(1, 3), (2, 4)])

    for bar in (
        "plt.bar(['x', 'y'], [1, -2], yerr=1, label='g')",
        "plt.barh(['x', 'y'], [1, -2], label='g')",
    ):
        assert rows(bar) == [("x", 1, "g"), ("y", -2, "g")]
    assert rows("pandas.DataFrame({'a': [1, 2], 'b': [3, 4]}, ['x', 'y']).plot.bar()") == [
        *(("x", 1, "a"), ("y", 2, "a")),
        *(("x", 3, "b"), ("y", 4, "b")),
    ]
    assert rows("plt.hist([0, 1, 1, 4], bins=2)") == [("1", 3, "Group 0"), ("3", 1, "Group 0")]
    assert rows("plt.pie([1, 3], labels=['x', 'y'])") == [("x", 90, 1), ("y", 270, 1)]
    for options in ("", "vert=False, showmeans=True", "patch_artist=True, notch=False", "showcaps=False"):
        assert rows(f"plt.boxplot([[1, 2, 3, 4, 50], [5, 6, 7]], labels=['x', 'y'], {options})") == [
            ("x", 1, 2, 3, 4, 4, [50]),
            ("y", 5, 5.5, 6, 6.5, 7, []),
        ], options

    both = chart("f, (a, b) = plt.subplots(2); f.suptitle('Both'); a.plot([1, 2]); b.imshow([[1]])")
    assert (both.title, [it.type for it in both.elements]) == ("Both", ["line", "unknown"])
    assert chart("plt.plot(numpy.arange(100_001))").type == "unknown"


def test_contexts_and_kernels_that_end(create):
    sandbox = create()
    other = sandbox.create_code_context(cwd="/tmp")
    sandbox.run_code("x = 1")
    assert sandbox.run_code("x", context=other).error.name == "NameError"
    assert sandbox.run_code("y = 2; import os; os.getcwd()", context=other).text == "/tmp"
    sandbox.restart_code_context(other)
    assert sandbox.run_code("y", context=other).error.name == "NameError"
    sandbox.remove_code_context(other)
    assert other.id not in [it.id for it in sandbox.list_code_contexts()]

    sandbox.run_code("cd /etc; KEPT=yes", language="bash")
    shell = sandbox.run_code("echo $KEPT $PWD; false", language="bash")
    assert (shell.logs.stdout, shell.error.value) == (["yes /etc\n"], "1")
    with pytest.raises(e2b.SandboxException, match="runs python and bash, not r"):
        sandbox.run_code("1", language="r")

    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("while True: pass", timeout=3)
    assert sandbox.run_code("x").text == "1"
    assert sandbox.run_code("import os; os._exit(1)").error.name == "KernelDied"
    assert sandbox.run_code("6 * 7").text == "42"


def test_a_cell_outlasts_an_eviction_and_never_looks_done_when_its_sandbox_is_killed(cluster, create):
    sandbox, said = create(), []
    cell = "import os, time\nprint('began')\nwhile not os.path.exists('{}'): time.sleep(0.1)\n'ended'"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run_code, cell.format("go"), on_stdout=said.append)
        until(lambda: said)
        cluster.said("taint", "nodes", "node-1", "down:NoExecute")
        cluster.reaches({"id": sandbox.sandbox_id}, "Pending")
        cluster.said("taint", "nodes", "node-1", "down-")
        sandbox.files.write("go", "")
        assert running.result().text == "ended"

        running = pool.submit(sandbox.run_code, cell.format("never"), on_stdout=said.append)
        until(lambda: len(said) == 2)
        sandbox.kill()
        with pytest.raises(e2b.TimeoutException, match="killed"):
            running.result()


@pytest.mark.long
def test_twenty_clones_and_a_fork_share_no_randomness(create):
    def draw(sandbox):
        with sandbox:
            return "".join(sandbox.run_code(DRAW).logs.stdout).split()

    (parent := create()).run_code(DRAW)
    drawn = [*map(draw, [*parent.fork(), parent]), *(draw(create()) for _ in range(20))]
    assert len({value for values in drawn for value in values}) == 22 * 4


@pytest.mark.long
def test_the_javascript_sdk(create):
    create().kill()
    node, script = Path(sys.executable).with_name("node"), Path(__file__).with_name("e2b_sdk.js")
    result = subprocess.run([node, script, json.dumps(ONE_NODE)], capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
