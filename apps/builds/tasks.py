import asyncio

from celery import shared_task
from celery.signals import worker_shutting_down

from apps.builds import actions
from apps.builds.builder import carry_out, stopping


@worker_shutting_down.connect
def _hand_builds_back(**_: object) -> None:
    stopping.set()


@shared_task(name=actions.BUILD_TASK)
def build() -> None:
    while not stopping.is_set() and (claimed := actions.claim()):
        asyncio.run(carry_out(claimed))


@shared_task(name="builds.sweep")
def sweep() -> None:
    if actions.due().exists():
        actions.wake()


@shared_task(name="builds.prune")
def prune() -> None:
    actions.prune_versions()
