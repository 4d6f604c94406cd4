"""Shows that every output is there, and that no task computed a step twice. Usage: verify.py FOLDER TASKS"""

import hmac
import re
import sys
from pathlib import Path

folder, count = Path(sys.argv[1]), int(sys.argv[2])
key, early = (folder / "key").read_bytes(), (folder / "early.log").read_text()
hits = darts = 0

for index in range(count):
    output = folder / "results" / str(index) / "out"
    steps = (output / "steps").read_text()
    if hmac.new(key, steps.encode(), "sha256").hexdigest() != (output / "signature").read_text():
        sys.exit(f"Task {index} is not signed with the secret.")
    rows = [list(map(int, line.split())) for line in steps.splitlines()]
    if [row[0] for row in rows] != list(range(1, len(rows) + 1)):
        sys.exit(f"Task {index} repeated or skipped a step.")
    # The darts are random, so a task that had gone back would have other counts than it printed before.
    if not steps.startswith("".join(re.findall(rf"^\[sweep-{index}-\w+\] (.*\n)", early, re.MULTILINE))):
        sys.exit(f"Task {index} computed a step twice.")
    hits, darts = hits + rows[-1][1], darts + rows[-1][2]

print(f"All {count} outputs are there, and no step was computed twice. Pi is about {4 * hits / darts:.2f}.")
