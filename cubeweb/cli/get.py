import argparse
import json
import sys

import yaml

from cubeweb.cli.client import Client, Object
from cubeweb.cli.kinds import Column, Kind, read_targets
from cubeweb.cli.selection import add_selection, select
from cubeweb.cli.text import pairs, table


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("-o", "--output", choices=["wide", "json", "yaml", "name"])
    parser.add_argument("--show-labels", action="store_true")
    parser.add_argument("--no-headers", action="store_true")


def run(args: argparse.Namespace) -> int:
    kind, names = read_targets(args.targets)
    items = select(Client(args.project), kind, names, args)
    document = items[0] if len(names) == 1 else {"items": items}
    if args.output == "json":
        print(json.dumps(document, indent=2))
    elif args.output == "yaml":
        print(yaml.safe_dump(document, sort_keys=False), end="")
    elif not items:
        print(f"No {kind.collection} found.", file=sys.stderr)
    elif args.output == "name":
        print("\n".join(f"{kind.name}/{item['name' if 'name' in item else 'id']}" for item in items))
    else:
        print(_table(kind, items, args))
    return 0


def _table(kind: Kind, items: list[Object], args: argparse.Namespace) -> str:
    columns: dict[str, Column] = {"PROJECT": "project"} if args.all_projects and kind.in_project else {}
    columns |= {**kind.columns, **(kind.wide_columns if args.output == "wide" else {})}
    if args.show_labels and kind.has_labels:
        columns["LABELS"] = lambda item: pairs(item["labels"])
    rows = [[item[how] if isinstance(how, str) else how(item) for how in columns.values()] for item in items]
    return table(rows if args.no_headers else [list(columns), *rows])
