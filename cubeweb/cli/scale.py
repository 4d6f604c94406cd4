import argparse

from cubeweb.cli.arguments import number_between
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.selection import add_selection, select_deployments


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "deployment NAME...", everything=True)
    parser.add_argument("--replicas", type=number_between(0, 10_000), required=True)


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    for item in select_deployments(client, args):
        path = path_of("deployments", item["name"])
        client.call("PATCH", path, {"replicas": args.replicas}, project=item["project"])
        print(f"deployment/{item['name']} scaled")
    return 0
