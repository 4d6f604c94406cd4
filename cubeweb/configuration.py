"""Reads the environment for the settings, and says which variable is wrong."""

import os
from datetime import timedelta
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured

from cubespec.requests import NewVolume

SHORTEST_SECRET_KEY = 50
SHORTEST_ENCRYPTION_KEY = 32


def number(variable: str, default: float) -> float:
    try:
        if 0 < (value := float(os.environ.get(variable) or default)) < 1e9:
            return value
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{variable} must be a positive number.")


def seconds(variable: str, default: float) -> timedelta:
    return timedelta(seconds=number(variable, default))


def concurrent_builds() -> int:
    if (builds := number(variable := "CUBEWEB_CONCURRENT_BUILDS", 2)) not in range(1, 101):
        raise ImproperlyConfigured(f"{variable} must be a whole number from 1 to 100.")
    return int(builds)


def volume_size(variable: str, default: str) -> int:
    try:
        return NewVolume.model_validate({"name": "any", "size": os.environ.get(variable) or default}).size
    except ValueError:
        raise ImproperlyConfigured(f"{variable} must be a volume's size, such as {default}.") from None


def words(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def ranges(variable: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(it, strict=False) for it in words(variable)]
    except ValueError:
        raise ImproperlyConfigured(f"{variable} must list ranges, such as 10.1.0.0/16,10.2.3.4") from None


def url(variable: str, example: str, *schemes: str) -> SplitResult | None:
    """The error does not repeat it, since it may hold a password."""
    if not (text := os.environ.get(variable, "").strip()):
        return None
    try:
        parts = urlsplit(text)
        if parts.scheme in schemes and parts.port != 0 and (parts.hostname or parts.path):
            return parts
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{variable} must look like {example}")


def secret_key() -> str | None:
    if (key := os.environ.get("CUBEWEB_SECRET_KEY")) and len(key) < SHORTEST_SECRET_KEY:
        raise ImproperlyConfigured(f"CUBEWEB_SECRET_KEY must have at least {SHORTEST_SECRET_KEY} characters.")
    return key


def encryption_keys() -> list[str]:
    if any(len(it) < SHORTEST_ENCRYPTION_KEY for it in words("CUBEWEB_ENCRYPTION_KEYS")):
        raise ImproperlyConfigured(
            f"Each of CUBEWEB_ENCRYPTION_KEYS must have at least {SHORTEST_ENCRYPTION_KEY} characters."
        )
    return words("CUBEWEB_ENCRYPTION_KEYS")


def encrypts(what: str) -> bool:
    if not (chosen := set(words("CUBEWEB_ENCRYPT"))) <= {"backups", "store"}:
        raise ImproperlyConfigured("CUBEWEB_ENCRYPT must be backups, store, or both with a comma between.")
    if chosen and not encryption_keys():  # The default key lies in the home, and in every backup.
        raise ImproperlyConfigured("CUBEWEB_ENCRYPT needs a key in CUBEWEB_ENCRYPTION_KEYS.")
    return what in chosen


def database_connections() -> int:
    return int(number("CUBEWEB_DATABASE_CONNECTIONS", 20))


def database(own_file: Path) -> dict[str, Any]:
    if not url("CUBEWEB_DATABASE_URL", "postgresql://USER:PASSWORD@HOST/NAME", "postgresql", "postgres"):
        durable = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": durable}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": own_file, "OPTIONS": options}
    given = dict(dj_database_url.parse(os.environ["CUBEWEB_DATABASE_URL"].strip(), conn_health_checks=True))
    pool = {"min_size": 1, "max_size": database_connections(), "timeout": 10}
    # A process that is cut off from the database must not wait for ever.
    watchful = {
        "connect_timeout": 5,
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 30_000,
    }
    own: Any = given.get("OPTIONS", {})
    # Behind PgBouncer, a cursor would not outlive its transaction.
    return given | {"DISABLE_SERVER_SIDE_CURSORS": True, "OPTIONS": {"pool": pool, **watchful, **own}}


def redis_url(own_socket: Path) -> str:
    if not (parts := url("CUBEWEB_REDIS_URL", "rediss://:PASSWORD@HOST:6379/0", "redis", "rediss")):
        return f"unix://{own_socket}"
    if parts.scheme == "rediss" and "ssl_cert_reqs" not in parse_qs(parts.query):  # Celery would not verify.
        parts = parts._replace(query=f"{parts.query}&ssl_cert_reqs=required".lstrip("&"))
    return parts.geturl()
