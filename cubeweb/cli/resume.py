import argparse

from cubeweb.cli import pause
from cubeweb.cli.arguments import seconds
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    pause.configure(parser)
    parser.add_argument(
        "--wait-timeout", type=seconds, help="stop waiting for it to run; it stays in the queue"
    )


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    asked = [
        client.call("POST", path_of("sandboxes", name.rpartition("/")[2], "resume"))
        for name in args.sandboxes
    ]
    for sandbox in asked:
        if (sandbox := client.started(sandbox, args.wait_timeout))["state"] in ("Paused", "Deleted"):
            raise CommandError(f"Sandbox {sandbox['name']} is {sandbox['state']}. {sandbox['message']}")
        print(f"sandbox/{sandbox['name']} resumed")
    return 0
