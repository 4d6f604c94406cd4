"""Which objects a command is about: named ones, or those that a selector picks."""

import argparse
from collections.abc import Mapping
from typing import Any

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import DEPLOYMENT, REPLICA_OWNERS, Kind, read_targets


def add_selection(
    parser: argparse.ArgumentParser,
    metavar: str = "KIND [NAME...]",
    *,
    everything: bool = False,
    optional: bool = False,
) -> None:
    example = "such as `sandboxes`, `po web` or `deploy/web`"
    parser.add_argument("targets", nargs="*" if optional else "+", metavar=metavar, help=example)
    add_selector(parser, everything=everything)


def add_selector(parser: argparse.ArgumentParser, *, everything: bool = True) -> None:
    if everything:
        parser.add_argument("--all", action="store_true", help="all of the kind in the project")
    parser.add_argument("-l", "--selector", help="such as app=web,tier!=cache")
    parser.add_argument("-A", "--all-projects", "--all-namespaces", action="store_true")
    add_project(parser)


def select(client: Client, kind: Kind, names: list[str], args: argparse.Namespace) -> list[Object]:
    if args.selector is not None and (names or not kind.has_labels):
        raise CommandError(
            "Give names or a selector, not both." if names else f"A {kind.name} has no labels."
        )
    if names:
        return [
            client.call("GET", path_of(kind.collection, name), **_for_output(kind, args)) for name in names
        ]
    return client.list(f"{kind.collection}/", **filters(client, kind, args))


def filters(client: Client, kind: Kind, args: argparse.Namespace) -> dict[str, Any]:
    """The query of a list."""
    period = {name: value for name in ("since", "until") if (value := getattr(args, name, None))}
    if period and not kind.has_period:
        raise CommandError("Only sandboxes, events and audit entries take --since and --until.")
    project = client.own_project() if kind.in_project and not args.all_projects else None
    return {"selector": args.selector, "project": project, **period, **_for_output(kind, args)}


def _for_output(kind: Kind, args: argparse.Namespace) -> Mapping[str, Any]:
    return kind.export_query if getattr(args, "output", None) in ("json", "yaml") else {}


def select_deployments(client: Client, args: argparse.Namespace) -> list[Object]:
    kind, names = read_targets(args.targets)
    if kind is not DEPLOYMENT or not (names or args.selector or args.all):
        raise CommandError("Name a deployment, as in deployment/web, or give -l or --all.")
    return select(client, kind, names, args)


def select_owners(client: Client, args: argparse.Namespace) -> tuple[Kind, list[Object]]:
    """Deployments, or stateful sets."""
    kind, names = read_targets(args.targets)
    if kind is not DEPLOYMENT and kind in REPLICA_OWNERS and (names or args.selector or args.all):
        return kind, select(client, kind, names, args)
    return DEPLOYMENT, select_deployments(client, args)
