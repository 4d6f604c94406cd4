import argparse
import time

from cubeweb.cli.arguments import number_between, seconds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import DEPLOYMENT
from cubeweb.cli.selection import add_selection, select_owners
from cubeweb.cli.text import age, printable, table

POLL_SECONDS = 0.25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("verb", choices=["status", "history", "undo", "restart", "pause", "resume"])
    add_selection(parser, "deployment NAME...", everything=True)
    parser.add_argument(
        "--to-revision", type=number_between(0, 10**9), help="undo: by default, the one before"
    )
    parser.add_argument("--timeout", type=seconds, help="status: stop waiting after this long")


def run(args: argparse.Namespace) -> int:
    kind, items = select_owners(Client(args.project), args)
    if kind is not DEPLOYMENT and args.verb not in ("status", "restart"):
        raise CommandError(
            "A stateful set has only status and restart. To go back, apply its earlier manifest."
        )
    for item in items:
        client, path = Client(item["project"]), path_of(kind.collection, item["name"])
        match args.verb:
            case "status":
                _watch(client, path, item, args.timeout)
                outcome = "successfully rolled out"
            case "history":
                outcome = f"\n{_history(client.list(f'{path}revisions/'))}"
            case "undo":
                now = client.call("POST", f"{path}undo/", {"revision": args.to_revision or None})
                is_same = now["revision"] == item["revision"]
                outcome = f"is at revision {now['revision']} already" if is_same else "rolled back"
            case "restart":
                client.call("POST", f"{path}restart/")
                outcome = "restarted"
            case _:
                client.call("PATCH", path, {"paused": args.verb == "pause"})
                outcome = f"{args.verb}d"
        print(f"{kind.name}/{item['name']} {outcome}")
    return 0


def _watch(client: Client, path: str, deployment: Object, patience: float | None) -> None:
    deadline, said = time.monotonic() + (patience or float("inf")), ""
    while message := deployment["message"]:
        if deployment["state"] == "Stalled":
            raise CommandError(f"Deployment {deployment['name']} is past its progress deadline. {message}")
        if time.monotonic() > deadline:
            raise CommandError(
                f"The rollout of {deployment['name']} is still {deployment['state']}. {message}"
            )
        if message != said:
            print(printable(f"{deployment['state']}: {(said := message)}"), flush=True)
        time.sleep(POLL_SECONDS)
        deployment = client.call("GET", path)


def _history(revisions: list[Object]) -> str:
    rows = [(it["number"], it["hash"], age(it["created_at"]), it["created_by"]) for it in revisions]
    return table([("REVISION", "HASH", "AGE", "BY"), *rows])
