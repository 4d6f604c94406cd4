import argparse

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, path_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("template")
    add_project(parser)
    parser.add_argument("--min", type=int, default=0, help="spare clones that each node always keeps")
    parser.add_argument("--max", type=int, required=True, help="the most, under demand; 0 ends the pool")


def run(args: argparse.Namespace) -> int:
    bounds = {"min": args.min, "max": args.max}
    Client(args.project).call("PUT", path_of("templates", args.template, "pool"), bounds)
    print(f"template/{args.template} keeps {args.min} to {args.max} spares on each node")
    return 0
