import argparse

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, sandbox_path
from cubeweb.cli.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandboxes", nargs="+", metavar="SANDBOX")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    asked = [client.call("POST", sandbox_path(name, "pause")) for name in args.sandboxes]
    for sandbox in asked:
        while sandbox["state"] == "Pausing":
            sandbox = client.changed(sandbox)
        if sandbox["state"] != "Paused":
            raise CommandError(f"Sandbox {sandbox['name']} is {sandbox['state']}. {sandbox['message']}")
        print(f"sandbox/{sandbox['name']} paused")
    return 0
