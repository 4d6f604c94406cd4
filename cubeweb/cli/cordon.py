import argparse

from cubeweb.cli.client import Client, path_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("nodes", nargs="+", metavar="NODE")


def run(args: argparse.Namespace, *, cordoned: bool = True) -> int:
    client = Client()
    for name in (word.rpartition("/")[2] for word in args.nodes):
        client.call("PATCH", path_of("nodes", name), {"cordoned": cordoned})
        print(f"node/{name} {'cordoned' if cordoned else 'uncordoned'}")
    return 0
