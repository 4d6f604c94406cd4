import argparse
import getpass
import sys

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The password is read from standard input. `cubeweb delete login REGISTRY` removes it."
    parser.add_argument("registry", help="its host name, and its port if it has one")
    parser.add_argument("-u", "--username", required=True)
    parser.add_argument(
        "--password-stdin", action="store_true", help=argparse.SUPPRESS
    )  # As docker spells it.
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    password = getpass.getpass() if sys.stdin.isatty() else sys.stdin.read().lstrip("\ufeff").rstrip("\r\n")
    request = {
        "registry": args.registry,
        "username": args.username,
        "password": password,
        "project": args.project,
    }
    Client().call("POST", "registry-logins/", request)
    print(f"login/{args.registry} saved")
    return 0
