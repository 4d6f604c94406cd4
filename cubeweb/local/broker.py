"""Checks the Redis of CUBEWEB_REDIS_URL before anything starts."""

import contextlib
from pathlib import Path

import redis

from cubeweb import configuration
from cubeweb.cli.errors import CommandError


def refuse_cluster_mode() -> None:
    """One that is down is let through, since every process waits for it."""
    url, is_clustered = configuration.redis_url(Path()), False
    with (
        contextlib.suppress(redis.RedisError),
        redis.Redis.from_url(url, socket_timeout=3, socket_connect_timeout=3) as server,
    ):
        is_clustered = bool(server.info("cluster").get("cluster_enabled"))
    if is_clustered:
        raise CommandError(
            "The Redis of CUBEWEB_REDIS_URL runs in cluster mode, in which Celery cannot work. "
            "Use one with cluster mode off. It stores nothing, so the smallest will do."
        )
