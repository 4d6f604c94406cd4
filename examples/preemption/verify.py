"""Shows that no shard repeated a step or started over. Usage: verify.py EARLY_LOGS FINAL_LOGS"""

import sys
from pathlib import Path

early, final = map(Path, sys.argv[1:])
logs = {file.name: file.read_text() for file in final.iterdir()}
rows = {name: [list(map(int, line.split())) for line in log.splitlines()] for name, log in logs.items()}
steps = max(map(len, rows.values()))

for name, own in rows.items():
    if [row[0] for row in own] != list(range(1, steps + 1)):
        sys.exit(f"{name} repeated or skipped a step.")
for file in early.iterdir():
    # The darts are random, so a shard that had started over would have other counts.
    if not logs[file.name].startswith(file.read_text()):
        sys.exit(f"{file.name} started over.")

hits, darts = (sum(it[-1][column] for it in rows.values()) for column in (1, 2))
print(f"{len(logs)} shards each computed {steps} steps, and none twice. Pi is about {4 * hits / darts:.2f}.")
