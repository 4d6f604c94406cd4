"""The two routes that answer without credentials."""

import redis
from django.conf import settings
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse

from apps.nodes.models import Node
from cubeweb.home import BROKER_SOCKET


def alive(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"alive": True})


def ready(request: HttpRequest) -> JsonResponse:
    """200 when a sandbox can be created."""
    checks = {"database": True, "broker": True, "node": False}
    try:
        checks["node"] = Node.objects.filter(ready=True).exists()
    except DatabaseError:
        checks["database"] = False
    try:
        with redis.Redis.from_url(
            f"unix://{settings.SOCKETS_FOLDER / BROKER_SOCKET}", socket_timeout=2
        ) as broker:
            broker.ping()
    except redis.RedisError:
        checks["broker"] = False
    return JsonResponse(checks, status=200 if all(checks.values()) else 503)
