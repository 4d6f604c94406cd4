from celery import shared_task

from apps.deployments.actions import autoscaling, changes, replicas


@shared_task(name=changes.SWEEP_TASK)
def sweep() -> None:
    autoscaling.sweep()
    replicas.sweep()
