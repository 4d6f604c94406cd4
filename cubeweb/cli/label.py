import argparse

from cubeweb.cli import bulk
from cubeweb.cli.arguments import assignments
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import KINDS, SANDBOX, read_targets
from cubeweb.cli.selection import add_selection, select


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "KIND NAME... KEY=VALUE|KEY-", everything=True)
    parser.add_argument("--overwrite", action="store_true", help="let a label's value change")


def run(args: argparse.Namespace) -> int:
    added = assignments("label", [word for word in args.targets if "=" in word], commas=False)
    removed = [word[:-1] for word in args.targets if "=" not in word and word.endswith("-")]
    targets = [word for word in args.targets if "=" not in word and not word.endswith("-")]
    if not targets or not (added or removed):
        raise CommandError("Write, for example: cubeweb label node node-1 disk=ssd old-label-")
    kind, names = read_targets(targets)
    if not kind.has_labels or not (names or args.selector or args.all):
        *others, last = (it.collection for it in KINDS if it.has_labels)
        raise CommandError(f"Name the {', '.join(others)} or {last} to label, or give -l or --all.")
    client = Client(args.project)
    changes, done = {"labels": dict.fromkeys(removed) | added}, "labeled" if added else "unlabeled"
    if kind is SANDBOX and not names:
        _label_selected(client, args, changes, done)
        return 0
    items = select(client, kind, names, args)
    for item, key in ((item, key) for item in items for key in added):
        if item["labels"].get(key, added[key]) != added[key] and not args.overwrite:
            raise CommandError(f"{item['name']} already has {key}={item['labels'][key]}. Give --overwrite.")
    for item in items:
        client.call("PATCH", path_of(kind.collection, item[kind.key]), changes, project=item.get("project"))
        print(f"{kind.name}/{item['name']} {done}")
    return 0


def _label_selected(client: Client, args: argparse.Namespace, changes: Object, done: str) -> None:
    try:
        answer = bulk.act(client, "label", args, changes, overwrite=args.overwrite)
    except CommandError as error:
        raise CommandError(f"{error} Give --overwrite.") if error.code == "label_exists" else error from None
    for sandbox in answer["results"]:
        print(f"sandbox/{sandbox['name']} {done}")
    bulk.raise_refusals(answer)
