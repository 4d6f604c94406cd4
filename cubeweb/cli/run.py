import argparse
import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator

from cubespec.kinds.writing import stated
from cubespec.labels import ANNOTATED
from cubeweb.cli.arguments import (
    add_command_options,
    add_network_options,
    assignments,
    network_policy,
    seconds,
    split_taint,
)
from cubeweb.cli.attach import attach
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError

# A passing sandbox lives on a lease, so it also goes if this process is killed.
LEASE_SECONDS = 300
RENEWAL_SECONDS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "cubeweb run [options] TEMPLATE -- COMMAND [ARG...]\n"
        "       cubeweb run [options] NAME --image=IMAGE [-- COMMAND [ARG...]]"
    )
    parser.add_argument("target", metavar="TEMPLATE|NAME")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--image", help="a template or an image, for a sandbox named NAME that stays")
    source.add_argument("--snapshot", help="the same, carrying on from this snapshot")
    parser.add_argument(
        "--from-disk", action="store_true", help="boot from the snapshot's disk, without its memory"
    )
    add_command_options(parser)
    many: Object = {"action": "append", "default": []}
    parser.add_argument("-l", "--labels", metavar="KEY=VALUE,...", **many)
    parser.add_argument("--requests", metavar="cpu=100m,memory=256Mi", **many)
    parser.add_argument("--limits", metavar="cpu=1,memory=1Gi,disk=4Gi", **many)
    parser.add_argument("--lifetime", type=seconds, help="delete it this long after its start, such as 10m")
    parser.add_argument("--node-name")
    parser.add_argument("--node-selector", metavar="KEY=VALUE,...", **many)
    parser.add_argument("--toleration", metavar="KEY[=VALUE][:EFFECT]", **many)
    parser.add_argument("--priority-class")
    parser.add_argument("--on-eviction", choices=["Pause", "Terminate"], help="default: Pause")
    parser.add_argument(
        "--idle-after", type=seconds, help="unused for so long, it may sleep until its next use"
    )
    parser.add_argument("--on-idle", choices=["Yield", "Pause", "Ignore"], help="default: Yield")
    parser.add_argument(
        "--checkpoint-every", type=seconds, help="save it this often, so that it outlives its node"
    )
    parser.add_argument("--restart", choices=["Always", "OnFailure", "Never"], help="default: Never")
    parser.add_argument("-v", "--volume", metavar="VOLUME:/PATH[:ro]", **many)
    parser.add_argument(
        "--env-from", metavar="secret/NAME|configmap/NAME", help="a variable for each key", **many
    )
    parser.add_argument("--files-from", metavar="secret/NAME:/PATH", help="a file for each key", **many)
    parser.add_argument("--private-network", metavar="NAME", help="its sandboxes reach each other by name")
    add_network_options(parser)
    parser.add_argument("--scheduler-name", help="a profile, or an outside scheduler")
    parser.add_argument(
        "--overrides", default="{}", metavar="JSON", help="further fields of the API, such as affinity"
    )
    parser.add_argument("--wait", action="store_true", help="with --image, return only once it runs")
    parser.add_argument("--wait-timeout", type=seconds, help="give up if it has not started by then")
    parser.add_argument("--dry-run", action="store_true", help="only say where it would go")


def run(args: argparse.Namespace) -> int:
    client, body = Client(args.project), _body(args)
    if args.dry_run:
        return _preview(client, body)
    return _create(client, body, args) if args.image or args.snapshot else _run_and_delete(client, body, args)


def _toleration(text: str) -> Object:
    key, value, effect = split_taint(text)
    return {"key": key, "effect": effect} | ({"operator": "Exists"} if value is None else {"value": value})


def _mount(text: str) -> Object:
    volume, colon, path = text.removesuffix(":ro").partition(":")
    if not colon:
        raise CommandError(f"--volume: write VOLUME:/PATH or VOLUME:/PATH:ro, not {text!r}")
    return {"volume": volume, "path": path, "read_only": text.endswith(":ro")}


def _source(flag: str, text: str) -> Object:
    kind, _, name = text.partition("/")
    if not (field := {"secret": "secret", "configmap": "configMap", "cm": "configMap"}.get(kind.lower())):
        raise CommandError(f"{flag}: write secret/NAME or configmap/NAME, not {text!r}")
    return {field: name}


def _file_source(text: str) -> Object:
    source, colon, path = text.partition(":")
    if not colon:
        raise CommandError(f"--files-from: write secret/NAME:/PATH, not {text!r}")
    return _source("--files-from", source) | {"path": path}


def _body(args: argparse.Namespace) -> Object:
    sources = {"image": args.image, "snapshot": args.snapshot}
    body: Object = {name: value for name, value in sources.items() if value} or {"template": args.target}
    body |= {"tolerations": list(map(_toleration, args.toleration)), "mounts": list(map(_mount, args.volume))}
    body |= {"network": network_policy(args)}
    body |= stated(
        env_from=[_source("--env-from", it) for it in args.env_from],
        files_from=list(map(_file_source, args.files_from)),
        private_network=args.private_network,
    )
    body |= {"from_disk": True} if args.from_disk else {}
    body |= {"restart_policy": args.restart} if args.restart else {}
    for name in ("labels", "requests", "limits", "node_selector"):
        body[name] = assignments(f"--{name.replace('_', '-')}", getattr(args, name))
    for name in (
        "project",
        "lifetime",
        "node_name",
        "priority_class",
        "scheduler_name",
        "on_eviction",
        *ANNOTATED,
    ):
        if getattr(args, name) is not None:
            body[name] = getattr(args, name)
    if args.image or args.snapshot:
        env = assignments("--env", args.env, commas=False)
        body |= {
            "name": args.target,
            "command": args.trailing,
            "env": env,
            "user": args.user,
            "workdir": args.workdir,
        }
    try:
        return body | dict(json.loads(args.overrides))
    except (ValueError, TypeError) as error:
        raise CommandError(f"--overrides must be a JSON object: {error}") from None


def _preview(client: Client, body: Object) -> int:
    answer = client.call("POST", "what-if/placement/", body)
    if answer["node"]:
        print(f"It would go to {answer['node']}.")
    elif answer["nominated"]:
        victims = ", ".join(victim["name"] for victim in answer["victims"]) or "nobody new"
        print(f"It would go to {answer['nominated']}, and evict {victims}.")
    else:
        print(
            f"It would wait: {answer['message']}",
            *(f"Suggestion: {it['text']}" for it in answer["suggestions"]),
            sep="\n",
        )
    return 0


def _started(client: Client, sandbox: Object, args: argparse.Namespace) -> Object:
    sandbox = client.started(sandbox, args.wait_timeout)
    if sandbox["state"] not in ("Running", "Succeeded"):
        raise CommandError(f"Sandbox {sandbox['name']} is {sandbox['state']}. {sandbox['message']}")
    return sandbox


def _create(client: Client, body: Object, args: argparse.Namespace) -> int:
    if args.stdin or args.tty or args.timeout:
        raise CommandError(
            "-i, -t and --timeout are for a command that you stay with. Create it, then use `cubeweb exec`."
        )
    sandbox = client.create_sandbox(body)
    print(f"sandbox/{sandbox['name']} created", flush=True)
    if args.wait or args.wait_timeout:
        _started(client, sandbox, args)
    return 0


def _run_and_delete(client: Client, body: Object, args: argparse.Namespace) -> int:
    if not args.trailing:
        raise CommandError(
            f"Give a command after --. For a sandbox that stays: cubeweb run NAME --image={args.target}"
        )
    args.stdin = args.stdin or not os.isatty(0)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    sandbox = client.create_sandbox({"lifetime": LEASE_SECONDS} | body)
    is_kept = False
    try:
        with contextlib.nullcontext() if "lifetime" in body else _leased(client, sandbox):
            return attach(client, _started(client, sandbox, args), args)
    except CommandError as error:
        if is_kept := error.code == "paused":  # Somebody wants its state.
            raise CommandError(f"{error} Sandbox {sandbox['name']} is kept.", code=error.code) from None
        raise
    finally:
        if not is_kept:
            with contextlib.suppress(CommandError):  # It is gone already, or goes when its lifetime ends.
                client.call("DELETE", path_of("sandboxes", sandbox["id"]), wait=True, timeout=10)


@contextlib.contextmanager
def _leased(client: Client, sandbox: Object) -> Iterator[None]:
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(RENEWAL_SECONDS):
            with contextlib.suppress(CommandError):
                client.call(
                    "POST", path_of("sandboxes", sandbox["id"], "extend"), {"lifetime": LEASE_SECONDS}
                )

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
