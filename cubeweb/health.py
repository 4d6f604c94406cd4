"""The two routes that answer without credentials."""

import redis
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse

from apps.common.hints import shared_redis
from apps.nodes.models import Node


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
        shared_redis().ping()
    except redis.RedisError:
        checks["broker"] = False
    return JsonResponse(checks, status=200 if all(checks.values()) else 503)
