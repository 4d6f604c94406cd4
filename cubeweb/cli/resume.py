import argparse

from cubeweb.cli import pause
from cubeweb.cli.arguments import add_wait_timeout
from cubeweb.cli.client import Client, sandbox_path


def configure(parser: argparse.ArgumentParser) -> None:
    pause.configure(parser)
    add_wait_timeout(parser)
    parser.add_argument("--from-disk", action="store_true", help="boot from its disk, and give up its memory")


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    asked = [
        client.call("POST", sandbox_path(name, "resume"), from_disk=args.from_disk) for name in args.sandboxes
    ]
    for sandbox in asked:
        client.carried_on(sandbox, args.wait_timeout)
        print(f"sandbox/{sandbox['name']} resumed")
    return 0
