"""Sets Django up for a command that uses the control plane's own database."""

import contextlib
import os
import socket
from collections.abc import Iterator

import django
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError

from cubenode.errors import NodeError
from cubespec import memory
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home

ANY_ADDRESS = ("0.0.0.0", "::")


def url_of(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def export_addresses(host: str, node_host: str, node_port: int) -> None:
    """For the web processes, which inherit this environment."""
    own, for_nodes = (socket.gethostname() if it in ANY_ADDRESS else it for it in (host, node_host))
    os.environ["CUBEWEB_ALLOWED_HOSTS"] = f"{os.environ.get('CUBEWEB_ALLOWED_HOSTS', '')},{own}"
    os.environ.setdefault("CUBEWEB_NODE_URL", url_of("https", for_nodes, node_port))


def limit_malloc_arenas() -> None:
    """For the processes that inherit this environment."""
    for name, value in memory.MALLOC_VARIABLES.items():
        os.environ.setdefault(name, value)


def set_up_django(home: Home) -> None:
    os.environ["CUBEWEB_HOME"] = str(home.path)
    os.environ["DJANGO_SETTINGS_MODULE"] = "cubeweb.settings"
    django.setup()


@contextlib.contextmanager
def faults_explained() -> Iterator[None]:
    try:
        yield
    except (NodeError, ImproperlyConfigured, OSError) as error:
        raise CommandError(str(error)) from error
    except DatabaseError as error:
        which = (
            "of CUBEWEB_DATABASE_URL" if os.environ.get("CUBEWEB_DATABASE_URL") else Home.current().database
        )
        raise CommandError(f"Cannot use the database {which}: {error}") from error
