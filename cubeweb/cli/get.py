import argparse
import json
import sys

from cubespec.export import as_manifest, as_yaml
from cubeweb.cli.client import Client, Object
from cubeweb.cli.kinds import Column, Kind, read_groups
from cubeweb.cli.selection import add_selection, select
from cubeweb.cli.text import pairs, table


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("-o", "--output", choices=["wide", "json", "yaml", "name"])
    parser.add_argument("--show-labels", action="store_true")
    parser.add_argument("--no-headers", action="store_true")


def run(args: argparse.Namespace) -> int:
    client, groups = Client(args.project), read_groups(args.targets, labelled=bool(args.selector))
    found = [(kind, select(client, kind, names, args)) for kind, names in groups]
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


def _table(kind: Kind, items: list[Object], args: argparse.Namespace, among_others: bool) -> str:
    columns: dict[str, Column] = {"PROJECT": "project"} if args.all_projects and kind.in_project else {}
    columns |= {**kind.columns, **(kind.wide_columns if args.output == "wide" else {})}
    if among_others and "NAME" in columns:
        columns["NAME"] = lambda item: _full_name(kind, item)
    if args.show_labels and kind.has_labels:
        columns["LABELS"] = lambda item: pairs(item["labels"])
    rows = [[item[how] if isinstance(how, str) else how(item) for how in columns.values()] for item in items]
    return table(rows if args.no_headers else [list(columns), *rows])
