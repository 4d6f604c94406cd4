from celery import shared_task

from apps.usage import accounting


@shared_task(name="usage.count_ended")
def count_ended() -> None:
    accounting.count_ended()


@shared_task(name="usage.count_running")
def count_running() -> None:
    accounting.count_running()
    accounting.prune()
