from celery import shared_task

from apps.common import hints
from apps.jobs.actions import changes, controller, schedules


@shared_task(name=changes.SWEEP_TASK)
def sweep() -> None:
    hints.note_begun(changes.SWEEP_TASK)
    schedules.sweep()
    controller.sweep()
