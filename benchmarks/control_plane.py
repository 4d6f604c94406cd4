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


@contextlib.contextmanager
def control_plane():
    """Gives a function that starts a web process, and returns its address and the process."""
    with contextlib.ExitStack() as stack:

        def launch(child, **options):
            process = stack.enter_context(
                subprocess.Popen(child.command(), stdout=subprocess.DEVNULL, **options)
            )
            stack.callback(process.terminate)
            return process

        def start_web():
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            env = os.environ | {"DJANGO_SETTINGS_MODULE": "cubeweb.settings"}
            return f"127.0.0.1:{listener.getsockname()[1]}", launch(
                services.web(listener), pass_fds=[listener.fileno()], env=env
            )

        launch(services.broker(settings.SOCKETS_FOLDER))
        call_command("migrate", verbosity=0)
        yield start_web
