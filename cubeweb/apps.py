import importlib
from typing import Any

from django.apps import AppConfig
from django.db.backends.signals import connection_created

# A process that is cut off in a transaction must not keep its locks. Compiling costs our queries more than it
# saves.
SESSION = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4; SET jit = off
"""


class ProjectConfig(AppConfig):
    """Loads the Celery application with Django. `cubeweb/__init__.py` cannot, as clients import it too."""

    name = "cubeweb"

    def ready(self) -> None:
        importlib.import_module("cubeweb.celery")
        connection_created.connect(_prepare_session)


def _prepare_session(connection: Any, **_: object) -> None:
    """PgBouncer refuses these as parameters of a connection. The pool hands each one out many times."""
    if connection.vendor == "postgresql" and not vars(connection.connection).get("is_prepared"):
        connection.connection.execute(SESSION)
        connection.connection.is_prepared = True
