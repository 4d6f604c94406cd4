from celery import shared_task


@shared_task(name="deployments.sweep")
def sweep() -> None:
    pass
