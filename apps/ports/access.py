"""The host names of ports, and the tokens that open them."""

import re

from django.conf import settings
from django.utils.crypto import constant_time_compare, salted_hmac

INTERPRETER_PORT = 49999  # It runs code, which a link to a port must not allow.
PORTS = "ports"  # The purpose of a token that opens only ports.
QUERY_KEY = "cubeweb-token"
COOKIE = "cubeweb-token"
HEADERS = ("cubeweb-token", "e2b-traffic-access-token")


def token_for(target_id: str, purpose: str = PORTS) -> str:
    """A signature of the id. Whether it opens anything is for `grants` to say."""
    return salted_hmac(f"cubeweb {purpose}", target_id, algorithm="sha256").hexdigest()


def opens(token: str | None, target_id: str, purpose: str = PORTS) -> bool:
    return constant_time_compare(token or "", token_for(target_id, purpose))


def domain_for(own_host: str) -> str:
    """With the port that the caller reached us on, unless the setting names one."""
    port = re.search(r":[0-9]+$", own_host)
    return settings.SANDBOX_DOMAIN + (port[0] if port and ":" not in settings.SANDBOX_DOMAIN else "")


def read_host(host: str) -> tuple[int, str] | None:
    """The port, and the id of a sandbox or a deployment."""
    domain = re.escape(settings.SANDBOX_DOMAIN.partition(":")[0])
    match = re.fullmatch(rf"([0-9]{{1,5}})-([sd][a-z0-9]{{19}})\.{domain}\.?(:[0-9]+)?", host.lower())
    return (int(match[1]), match[2]) if match and 0 < int(match[1]) < 65536 else None
