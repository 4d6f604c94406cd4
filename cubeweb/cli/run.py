import argparse
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

from cubespec.kinds.writing import stated
from cubeweb.cli.arguments import (
    add_command_options,
    seconds,
)
from cubeweb.cli.attach import attach
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.sandbox_options import add_sandbox_options, program_fields, sandbox_fields
from cubeweb.cli.text import printable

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
    parser.add_argument("--lifetime", type=seconds, help="delete it this long after its start, such as 10m")
    parser.add_argument(
        "--idle-after", type=seconds, help="unused for so long, it may sleep until its next use"
    )
    parser.add_argument("--on-idle", choices=["Yield", "Pause", "Ignore"], help="default: Yield")
    parser.add_argument("--restart", choices=["Always", "OnFailure", "Never"], help="default: Never")
    add_sandbox_options(parser)
    parser.add_argument("--wait", action="store_true", help="with --image, return only once it runs")
    parser.add_argument("--wait-timeout", type=seconds, help="give up if it has not started by then")
    parser.add_argument("--dry-run", action="store_true", help="only say where it would go")


def run(args: argparse.Namespace) -> int:
    client, body = Client(args.project), _body(args)
    if args.dry_run:
        return _preview(client, body)
    return _create(client, body, args) if args.image or args.snapshot else _run_and_delete(client, body, args)


def _body(args: argparse.Namespace) -> Object:
    own = stated(image=args.image, snapshot=args.snapshot)
    own |= {"name": args.target, **program_fields(args)} if own else {"template": args.target}
    own |= stated(from_disk=args.from_disk, restart_policy=args.restart, project=args.project)
    return sandbox_fields(args, own)


def _preview(client: Client, body: Object) -> int:
    answer = client.call("POST", "what-if/placement/", body)
    if answer["refusal"]:
        raise CommandError(f"It would be refused. {answer['refusal']}")
    if answer["waitsFor"]:
        print(printable(f"It would wait first: {answer['waitsFor']}"))
    if answer["equalNodes"] > 1:
        print(f"It would go to one of {answer['equalNodes']} equal nodes, such as {answer['node']}.")
    elif answer["node"]:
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
