import argparse
import sys
from collections.abc import Callable

from cubespec.durations import format_duration
from cubespec.quantity import parse_bytes, parse_cpu
from cubeweb.cli.arguments import add_project, seconds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.text import table

NONE = "none"
SETTINGS = ("cpu", "memory", "weight", "time_slice")


def _or_none(read: Callable[[str], object]) -> Callable[[str], object]:
    return lambda text: None if text == NONE else read(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Only what is given changes. The value `{NONE}` removes a setting."
    add_project(parser)
    unless_given: Object = {"default": argparse.SUPPRESS}
    parser.add_argument(
        "--cpu", type=_or_none(str), help="the requests that it is guaranteed", **unless_given
    )
    parser.add_argument("--memory", type=_or_none(str), **unless_given)
    parser.add_argument(
        "--weight", type=float, help="idle room is lent in proportion to this", **unless_given
    )
    parser.add_argument(
        "--time-slice",
        type=_or_none(seconds),
        help="its waiting equals take turns this often",
        **unless_given,
    )
    parser.add_argument("--remove", action="store_true", help="take its share away")


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    share = next(iter(client.list("shares/", project=(project := client.own_project()))), None)
    path = path_of("shares", share["name"]) if share else "shares/"
    if args.remove and share:
        client.call("DELETE", path)
        share = None
    elif given := {name: it for name, it in vars(args).items() if name in SETTINGS}:
        kept = {name: share[name] for name in SETTINGS} if share else {}
        share = client.call("PUT" if share else "POST", path, kept | given | {"project": project})
        _warn_if_too_much(client)
    print(_described(share) if share else f"Project {project} has no share.")
    return 0


def _described(share: Object) -> str:
    rows = [(it, share[it] or NONE, share["used"][it], share["borrowed"][it]) for it in ("cpu", "memory")]
    slices = f"Time slice: {format_duration(share['time_slice'])}. " if share["time_slice"] else ""
    return (
        table([("RESOURCE", "GUARANTEED", "USED", "BORROWED"), *rows])
        + f"\nWeight: {share['weight']:g}. {slices}Waiting: {share['waiting']}."
    )


def _warn_if_too_much(client: Client) -> None:
    shares, nodes = client.list("shares/", project=None), client.list("nodes/")
    for name, parse in (("cpu", parse_cpu), ("memory", parse_bytes)):
        promised = sum(parse(it[name]) for it in shares if it[name])
        if promised > sum(parse(it["allocatable"].get(name, "0")) for it in nodes):
            print(f"warning: the guarantees add up to more {name} than the nodes have", file=sys.stderr)
