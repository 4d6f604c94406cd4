import argparse

from cubeweb.cli.arguments import add_project, number_between
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import DEPLOYMENT, SANDBOX, find_kind


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="SANDBOX|deployment/NAME")
    parser.add_argument("port", type=number_between(1, 65535))
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    word, _, name = args.target.rpartition("/")
    if (kind := find_kind(word or "sandbox")) not in (SANDBOX, DEPLOYMENT):
        raise CommandError("Only sandboxes and deployments have ports.")
    print(Client(args.project).call("GET", path_of(kind.collection, name, "ports", str(args.port)))["link"])
    return 0
