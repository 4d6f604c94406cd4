import argparse

from cubeweb.cli.arguments import add_project, add_wait_timeout
from cubeweb.cli.client import Client, sandbox_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandbox")
    parser.add_argument("snapshot")
    parser.add_argument("--from-disk", action="store_true", help="boot from its disk, without its memory")
    add_project(parser)
    add_wait_timeout(parser)


def run(args: argparse.Namespace) -> int:
    client, request = (
        Client(args.project),
        {"snapshot": args.snapshot.rpartition("/")[2], "from_disk": args.from_disk},
    )
    sandbox = client.call("POST", sandbox_path(args.sandbox, "rollback"), request)
    if sandbox["state"] != "Paused":
        while sandbox["state"] == "Terminating":
            sandbox = client.changed(sandbox)
        client.carried_on(sandbox, args.wait_timeout)
    print(f"sandbox/{sandbox['name']} rolled back")
    return 0
