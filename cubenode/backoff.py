"""How long to wait before restarting a process that ended."""

import time

DELAYS = (0.2, 1, 2, 5, 10)
STEADY_SECONDS = 30


class RestartBackoff:
    def __init__(self) -> None:
        self.quick_exits = 0
        self._started = 0.0

    def started(self) -> None:
        self._started = time.monotonic()

    def after_exit(self) -> float:
        self.quick_exits = 1 if time.monotonic() - self._started > STEADY_SECONDS else self.quick_exits + 1
        return DELAYS[min(self.quick_exits, len(DELAYS)) - 1]
