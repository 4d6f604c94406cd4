import argparse
import contextlib
from collections.abc import Iterator

from cubeweb.cli.arguments import seconds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import SANDBOX, Kind, read_targets
from cubeweb.cli.selection import add_selection, select


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--all", action="store_true", help="all of the kind in the project")
    parser.add_argument("--force", action="store_true", help="do not wait for a node that is not ready")
    parser.add_argument("--ignore-not-found", action="store_true")
    parser.add_argument("--wait", choices=["true", "false"], default="true", help="until sandboxes are gone")
    parser.add_argument("--timeout", type=seconds, default=60, help="how long to wait for each")


@contextlib.contextmanager
def _may_be_gone(tolerated: bool = True) -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        if error.code != "not_found" or not tolerated:
            raise


def run(args: argparse.Namespace) -> int:
    kind, names = read_targets(args.targets)
    if not (names or args.selector or args.all):
        raise CommandError(f"Name the {kind.collection} to delete, or give -l or --all.")
    client = Client(args.project)
    items = []
    for wanted in [[name] for name in names] or [[]]:
        with _may_be_gone(args.ignore_not_found):
            items += select(client, kind, wanted, args)
    # All are asked for before any is waited for, so that nodes stop them together.
    lingering = [item for item in items if _delete(client, kind, item, force=args.force)]
    for item in lingering if args.wait == "true" else ():
        if still := _delete(client, kind, item, wait=True, timeout=args.timeout):
            raise CommandError(
                f"Node {still['node']} has yet to remove {item['name']}. If it is down, use --force."
            )
    for item in items:
        print(f"{kind.name}/{item['name']} deleted")
    return 0


def _delete(client: Client, kind: Kind, item: Object, **options: object) -> Object | None:
    """Returns a sandbox that is still terminating."""
    query = options if kind is SANDBOX else {"project": item.get("project")}
    with _may_be_gone():
        lingering: Object | None = client.call("DELETE", path_of(kind.collection, item[kind.key]), **query)
        return lingering
    return None
