"""The control plane in this process, with an empty database and a real Redis. Importing it sets Django up."""

import contextlib
import os
import socket
import subprocess

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.conf import settings  # noqa: E402
from django.core.management import call_command  # noqa: E402

from cubeweb.local import services  # noqa: E402
from cubeweb.local.foreground import allow_open_files  # noqa: E402


@contextlib.contextmanager
def _running(child, **options):
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "cubeweb.settings"}
    with subprocess.Popen(child.command(), stdout=subprocess.DEVNULL, env=env, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Plane(contextlib.ExitStack):
    def start_web(self):
        """Returns its address and its process."""
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        process = self.enter_context(_running(services.web(listener), pass_fds=[listener.fileno()]))
        return f"127.0.0.1:{listener.getsockname()[1]}", process

    def scheduler(self):
        return _running(services.scheduler())


@contextlib.contextmanager
def control_plane():
    allow_open_files()
    with _running(services.broker(settings.SOCKETS_FOLDER)), Plane() as plane:
        call_command("migrate", verbosity=0)
        yield plane
