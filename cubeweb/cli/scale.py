import argparse

from cubeweb.cli.arguments import number_between
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.selection import add_selection, select_owners


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "deployment|statefulset NAME...", everything=True)
    parser.add_argument("--replicas", type=number_between(0, 10_000), required=True)


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    kind, items = select_owners(client, args)
    for item in items:
        path = path_of(kind.collection, item["name"])
        client.call("PATCH", path, {"replicas": args.replicas}, project=item["project"])
        print(f"{kind.name}/{item['name']} scaled")
    return 0
