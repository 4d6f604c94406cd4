import asyncio

from celery import shared_task

from apps.builds import actions
from apps.builds.builder import carry_out


@shared_task(name=actions.BUILD_TASK)
def build() -> None:
    while claimed := actions.claim():
        asyncio.run(carry_out(claimed))


@shared_task(name="builds.sweep")
def sweep() -> None:
    if actions.due().exists():
        actions.wake()


@shared_task(name="builds.prune")
def prune() -> None:
    actions.prune_versions()
