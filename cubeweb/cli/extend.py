import argparse

from cubeweb.cli.arguments import add_project, seconds
from cubeweb.cli.client import Client, path_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandbox")
    parser.add_argument(
        "lifetime",
        type=lambda text: None if text == "forever" else seconds(text),
        help="such as 10m, or forever",
    )
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    path = path_of("sandboxes", args.sandbox.rpartition("/")[2], "extend")
    print(f"sandbox/{Client(args.project).call('POST', path, {'lifetime': args.lifetime})['name']} extended")
    return 0
