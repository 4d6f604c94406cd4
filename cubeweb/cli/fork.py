import argparse

from cubeweb.cli.arguments import add_project, add_wait_timeout, seconds
from cubeweb.cli.client import Client, sandbox_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandbox")
    parser.add_argument("-c", "--count", type=int, default=1)
    parser.add_argument("--lifetime", type=seconds, help="by default, the one that its parent asked for")
    add_project(parser)
    add_wait_timeout(parser)


def run(args: argparse.Namespace) -> int:
    client, request = Client(args.project), {"count": args.count, "lifetime": args.lifetime}
    forks = client.call("POST", sandbox_path(args.sandbox, "fork"), request)["results"]
    print(*(f"sandbox/{fork['name']} created" for fork in forks), sep="\n", flush=True)
    for fork in forks:
        client.carried_on(fork, args.wait_timeout)
    return 0
