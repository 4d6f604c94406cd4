import argparse

from cubeweb.cli.arguments import split_taint
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import NODE, read_targets, taint_text
from cubeweb.cli.selection import add_selection, select

EXAMPLE = "Write, for example: cubeweb taint nodes node-1 gpu=true:NoSchedule"


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "nodes NAME... KEY[=VALUE]:EFFECT[-]|KEY-")
    parser.add_argument("--all", action="store_true", help="all nodes")
    parser.add_argument("--overwrite", action="store_true", help="let a taint's value change")


def run(args: argparse.Namespace) -> int:
    changes = [word for word in args.targets if ":" in word or "=" in word or word.endswith("-")]
    targets = [word for word in args.targets if word not in changes]
    if not targets or not changes:
        raise CommandError(EXAMPLE)
    kind, names = read_targets(targets)
    if kind is not NODE or not (names or args.selector or args.all):
        raise CommandError(EXAMPLE)
    client = Client()
    wanted = {
        node["name"]: _changed(node, changes, args.overwrite) for node in select(client, NODE, names, args)
    }
    for name, taints in wanted.items():
        client.call("PATCH", path_of("nodes", name), {"taints": taints})
        print(f"node/{name} {'untainted' if all(change.endswith('-') for change in changes) else 'tainted'}")
    return 0


def _changed(node: Object, changes: list[str], overwrite: bool) -> list[Object]:
    taints = [{name: taint[name] for name in ("key", "value", "effect")} for taint in node["taints"]]
    for change in changes:
        key, value, effect = split_taint(change.removesuffix("-"))
        matching = [taint for taint in taints if taint["key"] == key and effect in ("", taint["effect"])]
        taints = [taint for taint in taints if taint not in matching]
        if change.endswith("-"):
            if not matching:
                raise CommandError(f"{node['name']} has no taint {change[:-1]}.")
        elif not effect:
            raise CommandError(f"{change} needs an effect: NoSchedule, PreferNoSchedule or NoExecute.")
        elif matching and not overwrite:
            raise CommandError(
                f"{node['name']} already has the taint {taint_text(matching[0])}. Give --overwrite."
            )
        else:
            taints.append({"key": key, "value": value or "", "effect": effect})
    return taints
