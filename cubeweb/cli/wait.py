import argparse
import math
import time

from cubeweb.cli.arguments import seconds
from cubeweb.cli.client import Client, Object
from cubeweb.cli.errors import CommandError, may_be_gone
from cubeweb.cli.kinds import SANDBOX, read_targets
from cubeweb.cli.selection import add_selection, select

ENDS = ("Succeeded", "Failed", "Deleted")
GOALS = ("Ready", "Running", "Paused", *ENDS)


def _goal(text: str) -> str:
    """Also in kubectl's spellings: `condition=Ready`, `delete` and `jsonpath={.status.phase}=Succeeded`."""
    word = text.rpartition("=")[2].capitalize()
    if (goal := "Deleted" if word == "Delete" else word) not in GOALS:
        raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(GOALS)}")
    return goal


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "sandbox NAME...", everything=True)
    parser.add_argument("--for", dest="goal", type=_goal, required=True, metavar="|".join(GOALS))
    parser.add_argument("--timeout", type=seconds, default=math.inf, help="for all of them together")


def run(args: argparse.Namespace) -> int:
    kind, names = read_targets(args.targets)
    if kind is not SANDBOX or not (names or args.selector or args.all):
        raise CommandError("Name sandboxes, or give -l or --all. A deployment has `cubeweb rollout status`.")
    client, deadline = Client(args.project), time.monotonic() + args.timeout
    sandboxes = []
    for wanted in [[name] for name in names] or [[]]:
        with may_be_gone(args.goal == "Deleted"):
            sandboxes += select(client, kind, wanted, args)
    if not sandboxes and args.goal != "Deleted":
        raise CommandError("No sandbox matches.")
    for sandbox in sandboxes:
        with may_be_gone(args.goal == "Deleted"):
            _wait(client, sandbox, args.goal, deadline)
        print(f"sandbox/{sandbox['name']} is {args.goal}", flush=True)
    return 0


def _wait(client: Client, sandbox: Object, goal: str, deadline: float) -> None:
    sandbox = client.changed(sandbox, 0)  # It may have moved on while others were waited for.
    while not (sandbox["ready"] if goal == "Ready" else sandbox["state"] == goal):
        left = deadline - time.monotonic()
        if left <= 0 or (sandbox["state"] in ENDS and goal != "Deleted"):
            now = f"Sandbox {sandbox['name']} is {sandbox['state']}, not {goal}."
            raise CommandError(f"{now} {sandbox['message']}".strip())
        sandbox = client.changed(sandbox, left)
