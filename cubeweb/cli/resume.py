import argparse

from cubeweb.cli import bulk, pause
from cubeweb.cli.arguments import add_wait_timeout
from cubeweb.cli.client import Client


def configure(parser: argparse.ArgumentParser) -> None:
    pause.configure(parser)
    add_wait_timeout(parser)
    parser.add_argument("--from-disk", action="store_true", help="boot from its disk, and give up its memory")


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    answer = bulk.ask_each(client, "resume", args, from_disk=args.from_disk)
    for sandbox in answer["results"]:
        client.carried_on(sandbox, args.wait_timeout)
        print(f"sandbox/{sandbox['name']} resumed")
    bulk.raise_refusals(answer)
    return 0
