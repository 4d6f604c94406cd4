import argparse

from cubeweb.cli.arguments import add_command_options
from cubeweb.cli.attach import attach
from cubeweb.cli.client import Client
from cubeweb.cli.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "cubeweb exec [options] SANDBOX -- COMMAND [ARG...]"
    parser.add_argument("sandbox", help="its name or id")
    add_command_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.trailing:
        raise CommandError(f"Give the command after --, as in: cubeweb exec {args.sandbox} -- ls")
    client = Client(args.project)
    return attach(client, client.started_by_name(args.sandbox), args)
