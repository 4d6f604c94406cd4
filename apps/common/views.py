from typing import Any, NoReturn

from django.http import HttpRequest
from rest_framework.views import APIView

from apps.common.errors import Missing


class NoSuchRoute(APIView):
    """Answers in the API's own form. Django would redirect, and so turn a POST into a GET."""

    schema = None

    def http_method_not_allowed(self, request: HttpRequest, *args: Any, **kwargs: Any) -> NoReturn:
        hint = "" if request.path.endswith("/") else " Routes end with a slash."
        raise Missing(f"There is no route {request.path[:200]}.{hint} /api/docs/ lists them.")
