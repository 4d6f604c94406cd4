import argparse

from cubespec.durations import format_duration
from cubeweb.cli.arguments import add_project, seconds
from cubeweb.cli.client import Client, path_of

NEVER = "never"


def configure(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    parser.add_argument(
        "--idle-after",
        type=lambda text: None if text == NEVER else seconds(text),
        default=argparse.SUPPRESS,
        metavar=f"DURATION|{NEVER}",
        help="unused for so long, a sandbox may sleep until its next use",
    )


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    path = path_of("projects", client.own_project())
    given = {"idle_after": args.idle_after} if "idle_after" in args else None
    after = client.call("PUT" if given else "GET", path, given)["idle_after"]
    print(f"idle-after: {format_duration(after) if after else NEVER}")
    return 0
