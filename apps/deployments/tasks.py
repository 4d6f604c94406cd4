from celery import shared_task

from apps.common import hints
from apps.deployments.actions import autoscaling, changes, replicas, stateful_sets


@shared_task(name=changes.SWEEP_TASK)
def sweep() -> None:
    hints.note_begun(changes.SWEEP_TASK)
    autoscaling.sweep()
    replicas.sweep()
    stateful_sets.sweep()
