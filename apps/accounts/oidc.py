"""The calls to the OpenID Connect provider."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from apps.accounts.sign_on import Claims, groups_in
from apps.common.database import release
from apps.common.errors import Forbidden, Unavailable
from cubespec.sign_on import SignOn

CALL_SECONDS = 10

log = logging.getLogger(__name__)


@functools.lru_cache(maxsize=1)
def _client(issuer: str, client_id: str, secret: str, scope: str) -> Any:
    options = {"scope": scope, "code_challenge_method": "S256", "default_timeout": CALL_SECONDS}
    return OAuth().register(
        "provider",
        client_id=client_id,
        client_secret=secret or None,
        server_metadata_url=f"{issuer}/.well-known/openid-configuration",
        client_kwargs=options,
    )


@contextlib.contextmanager
def _calling() -> Iterator[Any]:
    provider: SignOn | None = settings.SIGN_ON
    assert provider
    issuer = provider.issuer.rstrip("/")
    client = _client(issuer, provider.client_id, provider.client_secret, " ".join(provider.scopes))
    release()
    try:
        try:
            client.load_server_metadata()
        except (
            AuthlibBaseError
        ) as error:  # Such as another issuer than ours, which is no fault of the user's.
            raise ValueError(error) from error
        yield client
    except AuthlibBaseError as error:
        log.warning("A sign-on was refused: %r", str(error)[:500])
        raise Forbidden(
            _("The sign-on did not succeed (%(cause)s). Try again.") % {"cause": str(error.error)[:40]}
        ) from None
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        log.warning("The sign-on provider cannot be used: %s", error)
        raise Unavailable(_("The sign-on provider cannot be used. The cluster's log says why.")) from None


def begin(request: HttpRequest, callback: str) -> HttpResponse:
    with _calling() as client:
        response: HttpResponse = client.authorize_redirect(request, callback)
    return response


def finish(request: HttpRequest) -> Claims:
    """Some providers put the groups and the names only in their answer about the user."""
    assert settings.SIGN_ON
    with _calling() as client:
        token = client.authorize_access_token(request)
        claims = dict(token["userinfo"])
        if client.server_metadata.get("userinfo_endpoint") and (
            groups_in(claims, settings.SIGN_ON.groups_claim) is None or "preferred_username" not in claims
        ):
            claims = dict(client.userinfo(token=token)) | claims
    return claims
