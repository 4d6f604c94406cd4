"""One task of a Monte Carlo estimate of pi. It keeps no checkpoint: all that it knows is in memory."""

import hmac
import os
import random
import time
from pathlib import Path

DARTS = 200

hits, lines = 0, []
for step in range(1, int(os.environ["STEPS"]) + 1):
    hits += sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(DARTS))
    lines.append(f"{step} {hits} {step * DARTS}\n")
    print(lines[-1], end="", flush=True)
    time.sleep(1)  # So that there is time to watch.

steps = "".join(lines).encode()
Path("/tmp/out").mkdir()
Path("/tmp/out/steps").write_bytes(steps)
Path("/tmp/out/signature").write_text(
    hmac.new(os.environ["SIGNING_KEY"].encode(), steps, "sha256").hexdigest()
)
