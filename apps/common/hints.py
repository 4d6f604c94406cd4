"""Celery messages. The periodic sweep and the nodes' heartbeats make up for any that is lost."""

import contextlib
import functools
import logging

import redis
from celery import current_app
from django.conf import settings
from django.db import transaction
from kombu.exceptions import OperationalError

QUEUED_SECONDS = 10  # After this, a message is taken to be lost.

log = logging.getLogger(__name__)


@functools.cache
def shared_redis() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2)


def _send(task: str, arguments: tuple[object, ...] = (), queue: str | None = None) -> None:
    try:
        current_app.send_task(task, arguments, queue=queue, ignore_result=True)
    except OperationalError as error:
        log.warning("The broker did not take %s: %s", task, error)


def send_on_commit(task: str, *arguments: object, queue: str | None = None) -> None:
    transaction.on_commit(lambda: _send(task, arguments, queue), robust=True)


def send_unless_queued(task: str, queue: str | None = None) -> None:
    """For a task that calls `note_begun` before it reads anything. No trigger is lost, or piles up."""

    def send() -> None:
        try:
            if shared_redis().set(f"cubeweb:queued:{task}", 1, nx=True, ex=QUEUED_SECONDS):
                _send(task, queue=queue)
        except redis.RedisError as error:
            log.warning("The broker did not take %s: %s", task, error)

    transaction.on_commit(send, robust=True)


def note_begun(task: str) -> None:
    with contextlib.suppress(redis.RedisError):
        shared_redis().delete(f"cubeweb:queued:{task}")
