import argparse
import time

from cubespec.reasons import ONLY_DELAYED, Fate, Reason
from cubeweb.cli.arguments import seconds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import printable

POLL_SECONDS = 0.3
ABOUT_TO_START = (Reason.DRAINED, Reason.PREEMPTING, *ONLY_DELAYED)
ON_THE_WAY = ("Starting", "Pausing", "Terminating")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The drain goes on if this command is stopped. `cubeweb uncordon` calls it off."
    parser.add_argument("node")
    parser.add_argument("--dry-run", action="store_true", help="only print the plan")
    parser.add_argument(
        "--force", action="store_true", help="also evict the users of volumes; they wait for the node"
    )
    for flag in ("--ignore-daemonsets", "--delete-emptydir-data"):  # kubectl's, which change nothing here.
        parser.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--timeout", type=seconds, help="stop watching after this long")


def _plan(client: Client, node: str, *, force: bool) -> dict[str, Object]:
    moves = client.call("POST", "what-if/drain/", {"node": node, "force": force})["moves"]
    return {move["sandbox"]["id"]: move for move in moves}


def _title(sandbox: Object) -> str:
    return f"{sandbox['project']}/{sandbox['name']}"


def _foreseen(move: Object) -> str:
    victims = f", evicting {', '.join(map(_title, move['victims']))}" if move["victims"] else ""
    return f"{move['summary']}{victims}"


def _progress(sandbox: Object, node: str, move: Object | None) -> str:
    if sandbox["node"] == node and sandbox["state"] == "Running":
        held = _foreseen(move) if move and move["fate"] == Fate.STAYS else "waits for its turn"
        return (
            f"could not be paused: {sandbox['message']}" if sandbox["reason"] == Reason.PAUSE_FAILED else held
        )
    if sandbox["state"] == "Pending":
        return (
            f"waits: {sandbox['message']}" if sandbox["reason"] == Reason.UNSCHEDULABLE else "is in the queue"
        )
    if sandbox["owner"] and sandbox["state"] in ("Terminating", "Failed"):
        return f"is being replaced by {sandbox['owner']}"
    if sandbox["state"] == "Failed" and sandbox["reason"] == Reason.DRAINED:
        return "is terminated"
    return f"is {sandbox['state'].lower()} on {sandbox['node']}"


def _is_moving(sandbox: Object) -> bool:
    about_to_start = sandbox["state"] == "Pending" and sandbox["reason"] in ABOUT_TO_START
    return about_to_start or sandbox["state"] in ON_THE_WAY


def run(args: argparse.Namespace) -> int:
    client, name = Client(), args.node.rpartition("/")[2]
    plan = _plan(client, name, force=args.force)
    if args.dry_run:
        for move in plan.values():
            print(printable(f"{_title(move['sandbox'])} {_foreseen(move)}"))
        print(f"node/{name} drained (dry run)")
        return 0

    client.call("POST", path_of("nodes", name, "drain"), force=args.force)
    print(f"node/{name} cordoned", flush=True)
    began, said = time.monotonic(), dict.fromkeys(plan, "")
    while True:
        node = client.call("GET", path_of("nodes", name))
        sandboxes = [it for it in client.list("sandboxes/") if it["id"] in said]
        for sandbox in sandboxes:
            if (line := _progress(sandbox, name, plan[sandbox["id"]])) != said[sandbox["id"]]:
                said[sandbox["id"]] = line
                print(printable(f"{_title(sandbox)} {line}"), flush=True)
        if not node["cordoned"]:
            raise CommandError(f"Node {name} was uncordoned, which ended the drain.")
        if not node["drain_started_at"] and not any(map(_is_moving, sandboxes)):
            print(f"node/{name} drained")
            return 0
        if args.timeout is not None and time.monotonic() - began > args.timeout:
            raise CommandError(f"Node {name} is not drained yet. The drain goes on.")
        time.sleep(POLL_SECONDS)
