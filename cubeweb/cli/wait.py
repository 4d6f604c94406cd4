import argparse
import math
import re
import time

from cubeweb.cli import job_progress
from cubeweb.cli.arguments import seconds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError, may_be_gone
from cubeweb.cli.kinds import JOB, SANDBOX, read_targets
from cubeweb.cli.selection import add_selection, select

ENDS = ("Succeeded", "Failed", "Deleted")
GOALS = ("Ready", "Running", "Paused", *ENDS, "Finished", "Complete", "Suspended")
OF_JOBS = {
    "Succeeded": ("Complete",),
    "Finished": job_progress.FINISHED,
    "Ready": ("Running",),
    "Deleted": (),
}
OF_SANDBOXES = {"Complete": ("Succeeded",), "Finished": ("Succeeded", "Failed"), "Suspended": ("Paused",)}


def _goal(text: str) -> str:
    """Also in kubectl's spellings: `condition=Ready`, `delete` and `jsonpath={.status.phase}=Succeeded`."""
    word = re.sub(r"(?i)=true$", "", text).rpartition("=")[2].capitalize()
    if (goal := "Deleted" if word == "Delete" else word) not in GOALS:
        raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(GOALS)}")
    return goal


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "sandbox|job NAME...", everything=True)
    parser.add_argument("--for", dest="goal", type=_goal, required=True, metavar="|".join(GOALS))
    parser.add_argument("--timeout", type=seconds, default=math.inf, help="for all of them together")


def run(args: argparse.Namespace) -> int:
    kind, names = read_targets(args.targets)
    if kind not in (SANDBOX, JOB) or not (names or args.selector or args.all):
        raise CommandError(
            "Name sandboxes or jobs, or give -l or --all. A deployment has `cubeweb rollout status`."
        )
    client, deadline = Client(args.project), time.monotonic() + args.timeout
    found = []
    for wanted in [[name] for name in names] or [[]]:
        with may_be_gone(args.goal == "Deleted"):
            found += select(client, kind, wanted, args)
    if not found and args.goal != "Deleted":
        raise CommandError(f"No {kind.name} matches.")
    for item in found:
        with may_be_gone(args.goal == "Deleted"):
            (_wait_for_job if kind is JOB else _wait)(client, item, args.goal, deadline)
        print(f"{kind.name}/{item['name']} is {args.goal}", flush=True)
    return 0


def _wait_for_job(client: Client, job: Object, goal: str, deadline: float) -> None:
    wanted = OF_JOBS.get(goal, ("Suspended" if goal == "Paused" else goal,))
    ends = (*wanted, *job_progress.FINISHED) if wanted else ()
    job = client.call("GET", path_of("jobs", job["name"]), project=job["project"])
    if (job := job_progress.follow(client, job, lambda it: it["state"] in ends, deadline))[
        "state"
    ] not in wanted:
        raise CommandError(f"Job {job['name']} is {job['state']}, not {goal}. {job['message']}".strip())


def _wait(client: Client, sandbox: Object, goal: str, deadline: float) -> None:
    sandbox = client.changed(sandbox, 0)  # It may have moved on while others were waited for.
    while not (sandbox["ready"] if goal == "Ready" else sandbox["state"] in OF_SANDBOXES.get(goal, (goal,))):
        left = deadline - time.monotonic()
        if left <= 0 or (sandbox["state"] in ENDS and goal != "Deleted"):
            now = f"Sandbox {sandbox['name']} is {sandbox['state']}, not {goal}."
            raise CommandError(f"{now} {sandbox['message']}".strip())
        sandbox = client.changed(sandbox, left)
