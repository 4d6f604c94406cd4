import functools
from collections.abc import Callable

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render

POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

View = Callable[[HttpRequest], HttpResponseBase]


def with_strict_policy(view: View) -> View:
    @functools.wraps(view)
    def guarded(request: HttpRequest) -> HttpResponseBase:
        response = view(request)
        response["Content-Security-Policy"] = POLICY
        return response

    return guarded


@login_required
def overview(request: HttpRequest) -> HttpResponse:
    return render(request, "console/overview.html")
