import argparse

from cubeweb.cli.arguments import add_project, number_between
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import DEPLOYMENT, SANDBOX, find_kind


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="SANDBOX|deployment/NAME")
    parser.add_argument("port", nargs="?", type=number_between(1, 65535))
    parser.add_argument(
        "--renew", action="store_true", help="first end every link and SDK token that anyone has for it"
    )
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    word, _, name = args.target.rpartition("/")
    if (kind := find_kind(word or "sandbox")) not in (SANDBOX, DEPLOYMENT):
        raise CommandError("Only sandboxes and deployments have ports.")
    if not (args.port or args.renew):
        raise CommandError("Give a port, or --renew.")
    client = Client(args.project)
    if args.renew:
        client.call("POST", path_of(kind.collection, name, "renew-links"))
    if args.port:
        print(client.call("GET", path_of(kind.collection, name, "ports", str(args.port)))["link"])
    else:
        print(f"{kind.name}/{name} links renewed")
    return 0
