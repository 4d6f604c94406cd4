import argparse
import sys

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, path_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandbox")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the sandbox ends")
    parser.add_argument("--tail", type=int, default=-1, metavar="LINES", help="only the last lines")
    parser.add_argument("--console", action="store_true", help="the VM's serial console")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    path = path_of("sandboxes", client.started_by_name(args.sandbox)["id"], "logs")
    source, tail = "console" if args.console else "main", args.tail if args.tail >= 0 else None
    with client.stream("GET", path, source=source, follow=args.follow, tail=tail) as response:
        for chunk in response.iter_bytes():
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    return 0
