import asyncio
import threading

from celery import shared_task
from celery.signals import worker_shutting_down
from django.conf import settings

from apps.builds import actions, cache
from apps.builds.builder import carry_out, stopping
from apps.common import scratch
from cubespec import memory

# Builds without steps have places of their own, so that a sandbox's image does not wait for long builds.
_places = {has_steps: threading.Semaphore(settings.CONCURRENT_BUILDS) for has_steps in (False, True)}


@worker_shutting_down.connect
def _hand_builds_back(**_: object) -> None:
    stopping.set()


@shared_task(name=actions.BUILD_TASK)
def build() -> None:
    while not stopping.is_set() and any(map(_build_one, _places)):
        pass


def _build_one(has_steps: bool) -> bool:
    if not _places[has_steps].acquire(blocking=False):
        return False
    try:
        if claimed := actions.claim(has_steps=has_steps):
            actions.wake()  # Another thread may find another.
            asyncio.run(carry_out(claimed))
            memory.release_unused()  # Cycles keep the listing of its files.
        return bool(claimed)
    finally:
        _places[has_steps].release()


@shared_task(name="builds.sweep")
def sweep() -> None:
    if actions.due().exists():
        actions.wake()


@shared_task(name="builds.prune")
def prune() -> None:
    actions.prune_versions()
    cache.prune()
    scratch.remove_abandoned()
