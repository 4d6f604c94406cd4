import argparse
import time

from cubeweb.cli.client import Client
from cubeweb.cli.errors import CommandError
from cubeweb.home import CONTROL_SOCKET, Home

PATIENCE_SECONDS, POLL_SECONDS = 60, 0.1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It is for a cluster that `cubeweb up` runs. Under systemd, restart the units instead."


def run(args: argparse.Namespace) -> int:
    home, deadline = Home.current(), time.monotonic() + PATIENCE_SECONDS
    if not (home.env.exists() and (home.run_link / CONTROL_SOCKET).exists()):
        raise CommandError(
            f"`cubeweb up` runs no cluster in {home.path}. Set CUBEWEB_HOME to the one that it uses."
        )
    try:
        home.restart_request.touch()
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}") from None
    while home.restart_request.exists():
        if time.monotonic() > deadline:
            home.restart_request.unlink(missing_ok=True)
            raise CommandError("`cubeweb up` did not answer.")
        time.sleep(POLL_SECONDS)
    Client().call("GET", "whoami/")  # The connection waits until the web process is back.
    print("control plane restarted")
    return 0
