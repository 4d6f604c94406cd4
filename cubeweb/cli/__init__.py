"""The `cubeweb` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import importlib
import os
import signal
import sys

from cubeweb.cli.errors import CommandError

# Only the chosen module is imported, which keeps the clients quick and free of Django.
COMMANDS = {
    "simulate": "Place the pods of Kubernetes manifests, with no cluster",
}


def main() -> int:
    words = sys.argv[1:]
    parser = argparse.ArgumentParser(prog="cubeweb", description="MicroVM sandboxes on your own machines.")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary, add_help=False)
    name = parser.parse_args(words[:1]).subcommand

    module = importlib.import_module(f"cubeweb.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"cubeweb {name}", description=COMMANDS[name])
    module.configure(parser)
    try:
        return int(module.run(parser.parse_intermixed_args(words[1:])))
    except CommandError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would otherwise complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
