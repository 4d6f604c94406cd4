"""An agent's session, written for E2B. Only `metadata` is CubeWeb's. Usage: agent.py CSV PNG"""

import base64
import sys
from pathlib import Path

from e2b_code_interpreter import Sandbox

ANALYSIS = """
import pandas as pd

sales = pd.read_csv("sales.csv")
sales.pivot(index="month", columns="region", values="units").plot.bar(title="Units sold", rot=0)
print(sales.groupby("region").units.sum().to_string())
"""

table, chart = map(Path, sys.argv[1:])
wishes = {"cubeweb/priority-class": "interactive", "cubeweb/requests": "memory=1Gi"}
with Sandbox.create(metadata=wishes) as sandbox:
    sandbox.files.write("sales.csv", table.read_bytes())
    execution = sandbox.run_code(ANALYSIS)

if execution.error:
    sys.exit(execution.error.traceback)
print(*execution.logs.stdout, sep="", end="")
chart.write_bytes(base64.b64decode(next(it.png for it in execution.results if it.png)))
print(f"The chart is in {chart}")
