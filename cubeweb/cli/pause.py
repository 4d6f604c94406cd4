import argparse

from cubeweb.cli import bulk
from cubeweb.cli.client import Client
from cubeweb.cli.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    bulk.add_sandboxes(parser)


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    answer = bulk.ask_each(client, "pause", args)
    for sandbox in answer["results"]:
        while sandbox["state"] == "Pausing" or sandbox.get("is_uploading"):
            sandbox = client.changed(sandbox)
        if sandbox["state"] != "Paused":
            raise CommandError(f"Sandbox {sandbox['name']} is {sandbox['state']}. {sandbox['message']}")
        print(f"sandbox/{sandbox['name']} paused")
    bulk.raise_refusals(answer)
    return 0
