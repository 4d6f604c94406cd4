import argparse
import time

from cubeweb.cli import bulk
from cubeweb.cli.arguments import number_between, seconds
from cubeweb.cli.client import LONG_POLL_SECONDS, Client, Object, path_of
from cubeweb.cli.errors import CommandError, may_be_gone
from cubeweb.cli.files import add_files, read_files
from cubeweb.cli.kinds import JOB, NODE, REPLICA_OWNERS, SANDBOX, Kind, find_kind, read_groups
from cubeweb.cli.selection import add_selection, select

Target = tuple[Kind, Object]
OWNERS = (*REPLICA_OWNERS, JOB)


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, everything=True, optional=True)
    add_files(parser, required=False)
    parser.add_argument(
        "--force", action="store_true", help="stop at once, and do not wait for a node that is down"
    )
    parser.add_argument(
        "--grace-period",
        type=number_between(0, 600),
        metavar="SECONDS",
        help="between SIGTERM and the end (default: a Pod's own, and none for other sandboxes)",
    )
    parser.add_argument("--ignore-not-found", action="store_true")
    parser.add_argument("--wait", choices=["true", "false"], default="true", help="until sandboxes are gone")
    parser.add_argument(
        "--timeout", type=seconds, default=60, help="how long to wait for each, after its grace period"
    )


def run(args: argparse.Namespace) -> int:
    if bool(args.targets) == bool(args.filename) or (args.filename and (args.selector or args.all)):
        raise CommandError("Write `delete KIND NAME`, or `delete -f FILE`.")
    client = Client(args.project)
    for targets in _from_files(client, args) if args.filename else [_named(client, args)]:
        for target in [it for it in targets if args.filename and it[0] is NODE and it[1]["ready"]]:
            targets.remove(target)
            _undo_manifest(client, target[1])
        # All are asked for before any is waited for, so that nodes stop them together.
        targets.sort(key=lambda target: target[0] not in OWNERS)
        options = {"force": args.force, "grace_period": args.grace_period}
        lingering = [it for target in targets if (it := _delete(client, *target, **options))]
        if args.wait == "true":
            _wait_for_sandboxes(client, lingering, args)
            _wait_for_replicas(client, [it for it in targets if it[0] in OWNERS], args.timeout)
        for kind, item in targets:
            print(f"{kind.name}/{item.get('name') or item[kind.key]} deleted")
    if not args.filename and (SANDBOX, []) in read_groups(args.targets, labelled=bool(args.selector)):
        _delete_selected_sandboxes(client, args)
    return 0


def _delete_selected_sandboxes(client: Client, args: argparse.Namespace) -> None:
    options = {"force": args.force, "grace_period": args.grace_period}
    waits = args.wait == "true"
    answer = bulk.act(
        client, "delete", args, **options, wait=waits, timeout=min(args.timeout, LONG_POLL_SECONDS)
    )
    for lingering in (it for it in answer["results"] if waits and it["state"] != "Deleted"):
        with may_be_gone():
            _wait_for_sandboxes(client, [client.call("GET", path_of("sandboxes", lingering["id"]))], args)
    for sandbox in answer["results"]:
        print(f"sandbox/{sandbox['name']} deleted")
    bulk.raise_refusals(answer)


def _named(client: Client, args: argparse.Namespace) -> list[Target]:
    targets = []
    for kind, names in read_groups(args.targets, labelled=bool(args.selector)):
        if not (names or args.selector or args.all):
            raise CommandError(f"Name the {kind.collection} to delete, or give -l or --all.")
        for wanted in [[name] for name in names] or ([] if kind is SANDBOX else [[]]):
            with may_be_gone(args.ignore_not_found):
                targets += [(kind, item) for item in select(client, kind, wanted, args)]
    return targets


def _from_files(client: Client, args: argparse.Namespace) -> list[list[Target]]:
    """In stages, so that each object goes before what it uses."""
    from cubespec.manifests import ManifestError, read_manifests  # Slow to load, and seldom needed.
    from cubespec.manifests.kinds import stage_of

    stages: dict[int, list[Target]] = {}
    try:
        for manifest in (it for name, data in read_files(args) for it in read_manifests(data, name)):
            if (stage := stage_of(manifest)) is not None:
                kind, namespace = find_kind(manifest.kind), manifest.metadata["namespace"]
                if args.project and namespace.text() not in ("", args.project):
                    raise namespace.error(
                        f"is {manifest.namespace}, but project {args.project} was asked for"
                    )
                with may_be_gone(args.ignore_not_found):
                    path, project = path_of(kind.collection, manifest.name), namespace.text() or args.project
                    stages.setdefault(stage, []).append((kind, client.call("GET", path, project=project)))
    except ManifestError as error:
        raise CommandError(str(error)) from None
    return [stages[stage] for stage in sorted(stages, reverse=True)]


def _undo_manifest(client: Client, node: Object) -> None:
    """A manifest does not make a running node, so deleting by one takes back only what it set."""
    client.call("POST", "apply/", {"kind": "Node", "metadata": {"name": node["name"]}})
    print(f"node/{node['name']} reset")


def _delete(client: Client, kind: Kind, item: Object, **options: object) -> Object | None:
    """Returns a sandbox that is still terminating."""
    query = options if kind is SANDBOX else {"project": item.get("project")}
    with may_be_gone():
        lingering: Object | None = client.call("DELETE", path_of(kind.collection, item[kind.key]), **query)
        return lingering
    return None


def _wait_for_sandboxes(client: Client, sandboxes: list[Object], args: argparse.Namespace) -> None:
    for sandbox in sandboxes:
        deadline = time.monotonic() + args.timeout + _grace_of(sandbox)
        with may_be_gone():
            while sandbox["state"] != "Deleted":
                if (left := deadline - time.monotonic()) <= 0:
                    raise _overdue(sandbox)
                sandbox = client.changed(sandbox, left)


def _wait_for_replicas(client: Client, owners: list[Target], patience: float) -> None:
    deadline = time.monotonic() + patience
    for kind, owner in owners:
        query = {"project": owner["project"], "owner": f"{kind.manifest_kind}/{owner['name']}", "limit": 1}
        while replicas := client.call("GET", "sandboxes/", **query)["results"]:
            if (left := deadline + _grace_of(replicas[0]) - time.monotonic()) <= 0:
                raise _overdue(replicas[0])
            with may_be_gone():
                client.changed(replicas[0], left)


def _grace_of(sandbox: Object) -> float:
    return float(sandbox["grace_period"]) if sandbox.get("graceful") else 0


def _overdue(sandbox: Object) -> CommandError:
    return CommandError(
        f"Node {sandbox['node']} has yet to remove {sandbox['name']}. If it is down, use --force."
    )
