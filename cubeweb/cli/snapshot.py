import argparse

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, sandbox_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandbox")
    parser.add_argument("name", nargs="?", help="by default, one is made up")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    snapshot = Client(args.project).call("POST", sandbox_path(args.sandbox, "snapshots"), {"name": args.name})
    print(f"snapshot/{snapshot['name']} created")
    return 0
