import argparse

from cubeweb.cli.arguments import add_network_options, add_project, network_policy
from cubeweb.cli.client import Client, sandbox_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The options replace its whole policy. With none, it may reach all that its node allows."
    parser.add_argument("sandbox")
    add_network_options(parser)
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    sandbox = Client(args.project).call("PUT", sandbox_path(args.sandbox, "network"), network_policy(args))
    print(f"sandbox/{sandbox['name']} configured")
    return 0
