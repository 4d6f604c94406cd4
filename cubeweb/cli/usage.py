import argparse
import json
import sys

from cubespec.durations import format_duration
from cubespec.usage import AMOUNTS, LABEL
from cubeweb.cli.arguments import add_period
from cubeweb.cli.client import Client, Object
from cubeweb.cli.selection import add_selector
from cubeweb.cli.text import table

HEADINGS = ("RUN-TIME", "CPU-REQUESTED", "CPU-USED", "MEMORY-REQUESTED", "MEMORY-USED")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It covers every project that you see, unless -n names one."
    add_period(parser, "7d")
    parser.add_argument(
        "--by", action="append", metavar="day|project|user|job|label:KEY,...", help="default: project"
    )
    parser.add_argument("--user")
    parser.add_argument("--job")
    add_selector(parser, everything=False)
    parser.add_argument("-o", "--output", choices=["csv", "json"])


def _cells(row: Object) -> list[str]:
    run, *others = (row[it] for it in AMOUNTS)
    return [format_duration(round(run)), *(f"{it / 3600:,.3f}" for it in others)]


def run(args: argparse.Namespace) -> int:
    query = {name: vars(args)[name] for name in ("since", "until", "user", "job", "selector")}
    client, query["by"] = Client(args.project), ",".join(args.by or ["project"])
    if args.output == "csv":
        with client.stream("GET", "usage/", format="csv", **query) as response:
            sys.stdout.buffer.writelines(response.iter_bytes())
        return 0
    usage = client.call("GET", "usage/", **query)
    period = f"From {usage['first_day']} to {usage['last_day']} (UTC)"
    if args.output == "json":
        print(json.dumps(usage, indent=2))
    elif not usage["results"]:
        print(f"{period}, no sandbox ran.", file=sys.stderr)
    else:
        groups = [it.removeprefix(LABEL).upper() for it in usage["results"][0]["group"]]
        rows = [[*it["group"].values(), *_cells(it)] for it in usage["results"]]
        total = ["Total", *[" "] * (len(groups) - 1), *_cells(usage["total"])]
        print(f"{period}. CPU is in core-hours, and memory in GiB-hours.")
        print(table([[*groups, *HEADINGS], *rows, total]))
    return 0
