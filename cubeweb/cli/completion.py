"""Has a shell complete commands, options and the names of objects."""

import argparse
import contextlib
import signal
from collections.abc import Callable
from typing import Any

import argcomplete

from cubeweb.cli.client import Client
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import KINDS, find_kind

PATIENCE_SECONDS = 3
# The kind that an argument names, by its destination. A command's own entry comes first.
KIND_NAMED_BY = {
    **dict.fromkeys(("sandbox", "sandboxes", "url target", "port-forward target"), "sandbox"),
    **dict.fromkeys(("node", "nodes", "node_name", "node target"), "node"),
    **dict.fromkeys(("template", "image", "run target", "build name"), "template"),
    "job name": "job",
    "webhook name": "webhook",
    "snapshot": "snapshot",
    "project": "project",
    "priority_class": "priorityclass",
}
Completer = Callable[..., list[str]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Put `eval "$(cubeweb completion bash)"` in ~/.bashrc.'
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])


def run(args: argparse.Namespace) -> int:
    print(argcomplete.shellcode(["cubeweb"], shell=args.shell))
    return 0


def _names(word: str, args: argparse.Namespace) -> list[str]:
    """None, if the cluster does not answer."""
    with contextlib.suppress(CommandError):
        kind, client = find_kind(word), Client(getattr(args, "project", None))
        project = client.own_project() if kind.in_project else None
        found = client.call("GET", f"{kind.collection}/", limit=1000, project=project)["results"]
        return [str(it.get("name" if kind.name == "sandbox" else kind.key) or it["name"]) for it in found]
    return []


def _of_kind(word: str) -> Completer:
    def complete(prefix: str, parsed_args: argparse.Namespace, **_: Any) -> list[str]:
        stated, slash, _name = prefix.rpartition("/")
        return [f"{stated}{slash}{it}" for it in _names(stated or word, parsed_args)]

    return complete


def _targets(prefix: str, parsed_args: argparse.Namespace, **_: Any) -> list[str]:
    """`KIND NAME…` or `KIND/NAME…`."""
    earlier = parsed_args.targets or []
    if "/" in prefix or (earlier and "/" not in earlier[0]):
        return _of_kind(earlier[0] if earlier else "")(prefix, parsed_args)
    return [it.collection for it in KINDS]


def _place(prefix: str, parsed_args: argparse.Namespace, **_: Any) -> list[str]:
    """The shell offers files when this finds nothing."""
    return [f"{it}:" for it in _names("sandbox", parsed_args)] if prefix else []


def complete(whole: argparse.ArgumentParser, command: str, parser: argparse.ArgumentParser | None) -> None:
    """Answers the shell, and exits."""
    signal.alarm(PATIENCE_SECONDS)
    for action in parser._actions if parser else ():
        if word := KIND_NAMED_BY.get(f"{command} {action.dest}") or KIND_NAMED_BY.get(action.dest):
            vars(action)["completer"] = _of_kind(word)
        elif action.dest == "targets":
            vars(action)["completer"] = _targets
        elif command == "cp" and not action.option_strings:
            vars(action)["completer"] = _place
    argcomplete.autocomplete(whole, always_complete_options=False)
