import argparse

from cubespec.kinds.writing import stated
from cubespec.quantity import format_bytes
from cubeweb.cli.arguments import number_between
from cubeweb.cli.client import Client
from cubeweb.cli.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A node is emptied only if all that runs on it fits on other nodes that are in use."
    parser.add_argument("--dry-run", action="store_true", help="only print the plan")
    parser.add_argument("--max-nodes", type=number_between(1, 100), help="to empty at once (default: 10)")
    parser.add_argument("--max-bytes", metavar="AMOUNT", help="of the memory of all that are moved")
    parser.add_argument("--cordon", action="store_true", help="keep new sandboxes off the emptied nodes")


def run(args: argparse.Namespace) -> int:
    body = stated(
        dry_run=args.dry_run, max_nodes=args.max_nodes, max_bytes=args.max_bytes, cordon=args.cordon
    )
    plans = Client().call("POST", "rebalance/", body)["nodes"]
    for plan in sorted(plans, key=lambda it: bool(it["obstacle"])):
        if plan["obstacle"]:
            print(printable(f"{plan['node']} stays: {plan['obstacle']}"))
            continue
        verb = "can be emptied" if args.dry_run else "is being emptied"
        print(f"{plan['node']} {verb}, which moves {format_bytes(plan['bytes'])} of memory:")
        for move in plan["moves"]:
            print(
                printable(
                    f"  {move['sandbox']['project']}/{move['sandbox']['name']} -> {move['destination']}"
                )
            )
    if all(it["obstacle"] for it in plans):
        print("No node can be emptied." if plans else "No node is in use.")
    return 0
