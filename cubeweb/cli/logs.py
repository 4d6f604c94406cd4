import argparse
import sys
from typing import Any

from cubespec.reasons import Reason
from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import JUST_CREATED_SECONDS, Client, path_of, sandbox_path
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import TEMPLATE, find_kind


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandbox", metavar="SANDBOX|template/NAME[:VERSION]")
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing until the sandbox ends")
    parser.add_argument("--tail", type=int, default=-1, metavar="LINES", help="only the last lines")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--console", action="store_true", help="the VM's serial console")
    source.add_argument("-p", "--previous", action="store_true", help="the run before its last restart")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    kind, _, name = args.sandbox.rpartition("/")
    if kind and find_kind(kind) is TEMPLATE:
        name, _, number = name.partition(":")
        if not (versions := client.call("GET", path_of("templates", name))["versions"]):
            raise CommandError(f"Template {name} has not been built yet.")
        print_build_log(client, name, number or versions[-1]["number"], follow=args.follow)
        return 0
    sandbox = client.call("GET", sandbox_path(args.sandbox))
    if args.follow or sandbox["reason"] != Reason.UNSCHEDULABLE:
        sandbox = client.started(sandbox, None if args.follow else JUST_CREATED_SECONDS)
    path = path_of("sandboxes", sandbox["id"], "logs")
    source = "console" if args.console else "previous" if args.previous else "main"
    tail = args.tail if args.tail >= 0 else None
    _print(client, path, source=source, follow=args.follow, tail=tail)
    return 0


def print_build_log(client: Client, template: str, number: object, **query: object) -> None:
    _print(client, path_of("templates", template, "versions", str(number), "log"), **query)


def _print(client: Client, path: str, **query: Any) -> None:
    with client.stream("GET", path, **query) as response:
        for chunk in response.iter_bytes():
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
