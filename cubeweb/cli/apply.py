import argparse
import sys
from pathlib import Path

import httpx

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client
from cubeweb.cli.files import add_files, read_files
from cubeweb.cli.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_files(parser, required=True)
    add_project(parser)
    parser.add_argument(
        "--dry-run",
        nargs="?",
        choices=["server", "client", "none"],
        const="server",
        default="none",
        help="have the cluster check everything, and change nothing",
    )


def run(args: argparse.Namespace) -> int:
    form = httpx.Request(
        "POST", "/", files=[(name, (Path(name).name, data)) for name, data in read_files(args)]
    )
    headers = {"Content-Type": form.headers["Content-Type"]}
    applied = Client(args.project).call(
        "POST", "apply/", content=form.read(), headers=headers, dry_run=args.dry_run != "none"
    )
    for warning in applied["warnings"]:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    for item in applied["objects"]:
        print(f"{item['kind'].lower()}/{item['name']} {item['result']}{' (dry run)' * applied['dry_run']}")
    return 0
