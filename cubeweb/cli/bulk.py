"""Acting on all the sandboxes that a selector picks, in one request."""

import argparse
from typing import Any

from cubeweb.cli.client import Client, Object, sandbox_path
from cubeweb.cli.errors import CommandError
from cubeweb.cli.selection import add_selector

MOST_SHOWN = 10


def act(
    client: Client, verb: str, args: argparse.Namespace, body: Object | None = None, **options: Any
) -> Object:
    selection = {"selector": args.selector, "all": not args.selector, "all_projects": args.all_projects}
    return dict(client.call("POST", f"bulk/sandboxes/{verb}/", body, **selection, **options))


def raise_refusals(answer: Object) -> None:
    if refused := answer["refused"]:
        more = [f"And {len(refused) - MOST_SHOWN} more were refused."] if refused[MOST_SHOWN:] else []
        raise CommandError(
            "\n".join([f"{it['name']}: {it['message']}" for it in refused[:MOST_SHOWN]] + more)
        )


def add_sandboxes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sandboxes", nargs="*", metavar="SANDBOX")
    add_selector(parser)


def ask_each(client: Client, verb: str, args: argparse.Namespace, **options: Any) -> Object:
    """Of the sandboxes that `add_sandboxes` lets one name or select."""
    if bool(args.sandboxes) == bool(args.selector or args.all):
        raise CommandError(f"Name the sandboxes to {verb}, or give -l or --all.")
    if not args.sandboxes:
        return act(client, verb, args, **options)
    results = [client.call("POST", sandbox_path(name, verb), **options) for name in args.sandboxes]
    return {"results": results, "refused": []}
