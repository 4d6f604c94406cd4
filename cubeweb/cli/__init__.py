"""The `cubeweb` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Mapping
from types import ModuleType

from cubespec.version import VERSION
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import printable

# Only the chosen module is imported, which keeps the clients quick and free of Django.
COMMANDS = {
    "up": "Start a whole cluster on this machine",
    "restart": "Restart the control plane of `up`, while its sandboxes run on",
    "doctor": "Check that this machine can run a cluster",
    "node": "Make another machine a node, run it, or revoke it",
    "serve": "Run one process of a control plane, as a service does",
    "migrate": "Create or upgrade a control plane's database",
    "backup": "Save this machine's cluster or node to one archive",
    "restore": "Bring a backup back, into a new home",
    "reencrypt": "Rewrite secrets and the store with the newest encryption key",
    "manage": "Run one of Django's commands",
    "run": "Run a command in a new sandbox, or create a sandbox that stays",
    "job": "Run a batch of tasks, and watch, suspend or retry it",
    "apply": "Create or change what Kubernetes manifests describe",
    "create": "Create a secret, a config map or a service",
    "get": "List sandboxes, nodes, templates, events and more",
    "describe": "Show one object in full, with its events",
    "wait": "Wait until sandboxes are ready, have ended or are gone, or until jobs have finished",
    "exec": "Run a command in a sandbox",
    "ssh": "Log in to a sandbox, or set up ssh, scp, rsync and editors for all of them",
    "port-forward": "Carry a local TCP port to a sandbox, a service or a deployment",
    "logs": "Print the output of a sandbox's main command, its console, or a build's log",
    "cp": "Copy files and folders to or from a sandbox",
    "url": "Print a link to a port of a sandbox or a deployment",
    "network": "Set what a sandbox may reach",
    "build": "Build a template from an image, or from another with packages, files and commands",
    "pool": "Have each node keep clones of a template ready",
    "login": "Give the project a login for an image registry",
    "extend": "Set what is left of a sandbox's lifetime",
    "pause": "Save sandboxes to disk, and free their room",
    "resume": "Let paused sandboxes carry on, on any node that has room",
    "snapshot": "Save a sandbox's memory and disk under a name",
    "rollback": "Take a sandbox back to a snapshot",
    "fork": "Make copies of a sandbox that carry on from this moment",
    "scale": "Set how many replicas a deployment or a stateful set keeps",
    "autoscale": "Scale a deployment by its CPU use",
    "rollout": "Watch, restart, pause or undo a deployment's rollout",
    "delete": "Delete sandboxes or other objects",
    "label": "Set or remove labels on sandboxes, nodes and other objects",
    "taint": "Add or remove taints on a node",
    "cordon": "Keep new sandboxes off a node",
    "uncordon": "Let a node take new sandboxes again",
    "drain": "Move every sandbox off a node, with its state",
    "rebalance": "Empty nodes by moving their sandboxes to the others",
    "auth": "Log in to a cluster through the browser, or out again",
    "token": "Make a token for a project",
    "quota": "Show or set what a project may use",
    "share": "Show or set the room that a project is guaranteed",
    "usage": "Show the CPU and memory time that was requested and used",
    "webhook": "Send a project's events to a URL, and look at the deliveries",
    "defaults": "Show or set what a project's new sandboxes get",
    "simulate": "Place the pods of Kubernetes manifests, with no cluster",
    "completion": "Print the code that makes a shell complete commands and names",
}


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"cubeweb.cli.{command.replace('-', '_')}")


def _complete(whole: argparse.ArgumentParser, parsers: Mapping[str, argparse.ArgumentParser]) -> None:
    name = "".join(os.environ.get("COMP_LINE", "").split()[1:2])
    if parser := parsers.get(name):
        _module(name).configure(parser)
    _module("completion").complete(whole, name, parser)


def main() -> int:
    words = sys.argv[1:]
    parser = argparse.ArgumentParser(prog="cubeweb", description="MicroVM sandboxes on your own machines.")
    parser.add_argument("--version", action="version", version=f"cubeweb {VERSION}")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary, add_help=False)
    # httpx would load its own command line, and Rich with it, which takes half of a client's start.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    if "_ARGCOMPLETE" in os.environ:
        _complete(parser, subparsers.choices)
    name = parser.parse_args(words[:1]).subcommand
    module = _module(name)
    parser = argparse.ArgumentParser(prog=f"cubeweb {name}", description=COMMANDS[name])
    module.configure(parser)
    args = argparse.Namespace()
    # argparse would take the flags of a command after `--` for its own.
    if parser.get_default("trailing") is not None and "--" in words:
        words, args.trailing = words[: words.index("--")], words[words.index("--") + 1 :]
    try:
        own = [] if parser.get_default("takes_any") else words[1:]
        return int(module.run(parser.parse_intermixed_args(own, args)))
    except CommandError as error:
        for line in printable(str(error)).split("\n"):
            print(f"error: {line}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would otherwise complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
