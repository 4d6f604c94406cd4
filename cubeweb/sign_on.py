"""The settings of OpenID Connect, from the environment."""

import json
import os
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from cubespec.sign_on import OPERATOR, ROLES, SignOn
from cubeweb import configuration

LOOPBACK = ("localhost", "127.0.0.1", "::1")
GROUPS_EXAMPLE = '{"ml": "research:member", "ml-leads": "research:admin evals:viewer", "infra": "operator"}'


def _groups() -> dict[str, list[tuple[str, str]]]:
    """What each group gives: pairs of a project and a role. An operator has no project."""
    try:
        stated: Any = json.loads(os.environ.get("CUBEWEB_OIDC_GROUPS") or "{}")
        words = {group: text.replace(",", " ").split() for group, text in stated.items()}
    except (ValueError, AttributeError):
        raise ImproperlyConfigured(f"CUBEWEB_OIDC_GROUPS must be JSON, such as {GROUPS_EXAMPLE}") from None
    for word in (it for listed in words.values() for it in listed):
        project, _, role = word.rpartition(":")
        if word != OPERATOR and not (project and role in ROLES):
            raise ImproperlyConfigured(
                f"CUBEWEB_OIDC_GROUPS has {word!r}. Write PROJECT:ROLE with one of {', '.join(ROLES)}, or "
                f"{OPERATOR}."
            )
    return {
        group: [(project, role) for project, _, role in (it.rpartition(":") for it in listed)]
        for group, listed in words.items()
    }


def from_environment() -> SignOn | None:
    if not (issuer := configuration.url("CUBEWEB_OIDC_ISSUER", "https://login.example.org", "https", "http")):
        return None
    if issuer.scheme == "http" and issuer.hostname not in LOOPBACK:
        raise ImproperlyConfigured("CUBEWEB_OIDC_ISSUER must begin with https://, unless it is on loopback.")
    if not (client_id := os.environ.get("CUBEWEB_OIDC_CLIENT_ID", "").strip()):
        raise ImproperlyConfigured("CUBEWEB_OIDC_ISSUER needs CUBEWEB_OIDC_CLIENT_ID.")
    return SignOn(
        issuer=issuer.geturl(),
        client_id=client_id,
        client_secret=os.environ.get("CUBEWEB_OIDC_CLIENT_SECRET", "").strip(),
        name=os.environ.get("CUBEWEB_OIDC_NAME") or str(issuer.hostname),
        scopes=list(
            dict.fromkeys(["openid", *(configuration.words("CUBEWEB_OIDC_SCOPES") or ["profile", "email"])])
        ),
        groups_claim=os.environ.get("CUBEWEB_OIDC_GROUPS_CLAIM") or "groups",
        groups=_groups(),
        session=configuration.seconds("CUBEWEB_OIDC_SESSION_SECONDS", 12 * 3600),
    )


def passwords_are_on(sign_on: SignOn | None) -> bool:
    if (chosen := os.environ.get("CUBEWEB_PASSWORD_LOGIN") or "on") not in ("on", "off"):
        raise ImproperlyConfigured("CUBEWEB_PASSWORD_LOGIN must be on or off.")
    if chosen == "off" and not sign_on:
        raise ImproperlyConfigured(
            "CUBEWEB_PASSWORD_LOGIN=off needs CUBEWEB_OIDC_ISSUER, or nobody could log in."
        )
    return chosen == "on"
