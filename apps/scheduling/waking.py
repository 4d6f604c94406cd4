from typing import Any

from apps.common import hints

SCHEDULE_TASK = "scheduling.schedule"


def wake(**_: Any) -> None:
    hints.send_unless_queued(SCHEDULE_TASK)
