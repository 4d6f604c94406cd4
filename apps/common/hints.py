"""Celery messages. The periodic sweep and the nodes' heartbeats make up for any that is lost."""

import functools
import logging

import redis
from celery import current_app
from django.conf import settings
from django.db import transaction
from kombu.exceptions import OperationalError

log = logging.getLogger(__name__)


@functools.cache
def shared_redis() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2)


def send_on_commit(task: str, *arguments: object, queue: str | None = None) -> None:
    def send() -> None:
        try:
            current_app.send_task(task, arguments, queue=queue, ignore_result=True)
        except OperationalError as error:
            log.warning("The broker did not take %s: %s", task, error)

    transaction.on_commit(send, robust=True)
