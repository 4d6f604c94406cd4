"""One shard of a Monte Carlo estimate of pi. It keeps no checkpoint: all that it knows is in memory."""

import random
import time

STEPS, DARTS = 120, 200

hits = 0
for step in range(1, STEPS + 1):
    hits += sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(DARTS))
    print(step, hits, step * DARTS, flush=True)
    time.sleep(1)  # So that there is time to watch.
