import argparse
from datetime import UTC, datetime, timedelta

from cubespec.environment import client_variables, export_lines
from cubeweb.cli.arguments import add_project, seconds
from cubeweb.cli.client import Client
from cubeweb.cli.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="what it is for")
    add_project(parser)
    parser.add_argument("--scope", choices=["read", "write", "operator"], default="write")
    parser.add_argument("--lifetime", type=seconds, help="such as 30d (default: no end)")
    parser.add_argument("--env", action="store_true", help="print a file to source, for cubeweb and the SDK")


def run(args: argparse.Namespace) -> int:
    client, body = Client(), {"name": args.name, "project": args.project, "scope": args.scope}
    if args.lifetime is not None:
        try:
            body["expires_at"] = (datetime.now(UTC) + timedelta(seconds=args.lifetime)).isoformat()
        except OverflowError:
            raise CommandError("--lifetime is too long. Leave it out for a token with no end.") from None
    token = client.call("POST", "tokens/", body)["token"]
    print(export_lines(client_variables(client.url, token)) if args.env else token)
    return 0
