from typing import Any

from apps.common import hints

SCHEDULE_TASK = "scheduling.schedule"


def wake(**_: Any) -> None:
    """Every trigger queues a pass of its own, so none is dropped. A pass with nothing new is cheap."""
    hints.send_on_commit(SCHEDULE_TASK)
