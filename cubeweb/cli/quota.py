import argparse
from collections.abc import Callable

from cubeweb.cli.arguments import add_project, number_between
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.text import table

NO_BOUND = "unlimited"
READERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("cpu", "memory", "cpu_limits", "memory_limits", "disk"), str),
    "sandboxes": number_between(0, 10**9 - 1),
    "priority_classes": lambda text: [name for name in text.split(",") if name],
}


def _or_no_bound(read: Callable[[str], object]) -> Callable[[str], object]:
    return lambda text: None if text == NO_BOUND else read(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Only the bounds that are given change. The value `{NO_BOUND}` removes one."
    add_project(parser)
    for name, read in READERS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=_or_no_bound(read),
            default=argparse.SUPPRESS,
            metavar="NAME,..." if name == "priority_classes" else "AMOUNT",
        )


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    path = path_of("projects", client.own_project(), "quota")
    quota = client.call("GET", path)
    if given := {name: it for name, it in vars(args).items() if name in READERS}:
        quota = client.call("PUT", path, {name: quota[name] for name in READERS} | given)
    if quota["priority_classes"] is not None:
        quota["priority_classes"] = ",".join(quota["priority_classes"])
    rows = [
        (
            name.replace("_", "-"),
            quota["used"].get(name, "-"),
            NO_BOUND if quota[name] is None else quota[name],
        )
        for name in READERS
    ]
    print(table([("BOUND", "USED", "AT-MOST"), *rows]))
    return 0
