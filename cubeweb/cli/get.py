import argparse
import json
import sys
from typing import Any

from cubespec.export import as_manifest, as_yaml
from cubeweb.cli.arguments import add_period
from cubeweb.cli.client import Client, Object
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import Column, Kind, read_groups
from cubeweb.cli.selection import add_selection, filters, select
from cubeweb.cli.text import pairs, printable, table
from cubeweb.cli.watching import changes


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("-o", "--output", choices=["wide", "json", "yaml", "name"])
    parser.add_argument("--show-labels", action="store_true")
    parser.add_argument("--no-headers", action="store_true")
    parser.add_argument("-w", "--watch", action="store_true", help="then print each change, until Ctrl-C")
    add_period(parser)


def run(args: argparse.Namespace) -> int:
    client, groups = Client(args.project), read_groups(args.targets, labelled=bool(args.selector))
    found = [(kind, select(client, kind, names, args)) for kind, names in groups]
    if getattr(args, "watch", False):
        if len(groups) > 1:
            raise CommandError("--watch follows one kind at a time.")
        return _watch(client, *groups[0], found[0][1], args)
    if args.output in ("json", "yaml"):
        manifests = [as_manifest(kind.collection, item) for kind, items in found for item in items]
        named_one = len(manifests) == 1 and groups[0][1]
        document = manifests[0] if named_one else {"apiVersion": "v1", "kind": "List", "items": manifests}
        print(
            json.dumps(document, indent=2) if args.output == "json" else as_yaml(document).removesuffix("\n")
        )
    elif not any(items for _, items in found):
        print(f"No {' or '.join(kind.collection for kind, _ in found)} found.", file=sys.stderr)
    elif args.output == "name":
        print("\n".join(_full_name(kind, item) for kind, items in found for item in items))
    else:
        print("\n\n".join(_table(kind, items, args, len(found) > 1) for kind, items in found if items))
    return 0


def _full_name(kind: Kind, item: Object) -> str:
    return f"{kind.name}/{item.get('name') or item[kind.key]}"


def _rows(kind: Kind, items: list[Object], args: argparse.Namespace, among_others: bool) -> list[list[Any]]:
    """The first holds the headings."""
    columns: dict[str, Column] = {"PROJECT": "project"} if args.all_projects and kind.in_project else {}
    columns |= {**kind.columns, **(kind.wide_columns if args.output == "wide" else {})}
    if among_others and "NAME" in columns:
        columns["NAME"] = lambda item: _full_name(kind, item)
    if args.show_labels and kind.has_labels:
        columns["LABELS"] = lambda item: pairs(item["labels"])
    rows = [[item[how] if isinstance(how, str) else how(item) for how in columns.values()] for item in items]
    return [list(columns), *rows]


def _table(kind: Kind, items: list[Object], args: argparse.Namespace, among_others: bool) -> str:
    return table(_rows(kind, items, args, among_others)[args.no_headers :])


def _watch(
    client: Client, kind: Kind, names: list[str], items: list[Object], args: argparse.Namespace
) -> int:
    """Prints an object again whenever what is shown of it changes."""
    widths: list[int] = []

    def shown(item: Object) -> Any:
        if args.output == "name":
            return _full_name(kind, item)
        if args.output not in ("json", "yaml"):
            return _rows(kind, [item], args, False)[1]
        manifest = as_manifest(kind.collection, item)
        return (
            json.dumps(manifest, indent=2) if args.output == "json" else f"---\n{as_yaml(manifest).rstrip()}"
        )

    def show(entries: list[Any]) -> None:
        if entries:
            print(
                table(entries, widths=widths) if isinstance(entries[0], list) else "\n".join(entries),
                flush=True,
            )

    is_table = args.output in (None, "wide")
    headings = _rows(kind, [], args, False) if is_table and not args.no_headers else []
    show([*headings, *map(shown, items)])
    query, wanted = filters(client, kind, args), {_named_as(kind, it) for it in items}
    if names and kind.in_project:  # An id may have named one of another project.
        query["project"] = items[0]["project"] if len({it["project"] for it in items}) == 1 else None
    for before, after in changes(client, kind, query, items):
        if not (item := after or before) or (names and _named_as(kind, item) not in wanted):
            continue
        if after is None:
            print(
                printable(f"{_full_name(kind, item)} is gone"),
                file=None if is_table else sys.stderr,
                flush=True,
            )
        elif before is None or (not _is_same_version(before, after) and shown(before) != shown(after)):
            show([shown(after)])
    return 0


def _is_same_version(before: Object, after: Object) -> bool:
    return "version" in before and before["version"] == after["version"]


def _named_as(kind: Kind, item: Object) -> tuple[object, object]:
    """An object that is deleted and made again under its name is still followed."""
    return item.get("project"), item["name" if kind.name == "sandbox" else kind.key]
