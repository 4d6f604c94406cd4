import argparse
import sys

from cubespec.kinds.webhook import EVENTS
from cubeweb.cli.arguments import add_project, assignments
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import age, table, time_until

VERBS = """
create NAME URL   subscribe the URL to the events that --event names, and print its secret
secret NAME       print the secret that signs its deliveries; --renew makes a new one
test NAME         send it the event webhook.test
deliveries NAME   list the last deliveries, with their answers
resend NAME ID    send a delivery again; with --failed in place of ID, all that have failed
pause NAME        hold its deliveries
resume NAME       send them again
"""
USUAL_EVENTS = ["job.completed", "job.failed", "sandbox.failed", "sandbox.preempted"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = f"{VERBS}\nEvents:\n  " + "\n  ".join(EVENTS)
    parser.add_argument("verb", choices=[line.split()[0] for line in VERBS.strip().split("\n")])
    parser.add_argument("name")
    parser.add_argument("value", nargs="?", metavar="URL|ID")
    parser.add_argument(
        "--event", action="append", metavar="EVENT,...", help=f"default: {','.join(USUAL_EVENTS)}"
    )
    parser.add_argument("-l", "--selector", action="append", default=[], metavar="KEY=VALUE,...")
    parser.add_argument("--renew", action="store_true")
    parser.add_argument("--failed", action="store_true", help="only the deliveries that were given up")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.value) != (args.verb == "create" or (args.verb == "resend" and not args.failed)):
        raise CommandError(f"Write one of:{VERBS.rstrip()}")
    client, path = Client(args.project), path_of("webhooks", args.name)
    state = "Failed" if args.failed else None
    if args.verb == "create":
        events = ",".join(args.event or USUAL_EVENTS).split(",")
        new = {"name": args.name, "project": args.project, "url": args.value, "events": events}
        client.call("POST", "webhooks/", new | {"selector": assignments("--selector", args.selector)})
        print(f"webhook/{args.name} created. Its deliveries are signed with:", file=sys.stderr)
    if args.verb in ("create", "secret"):
        method, route = ("POST", "renew-secret") if args.renew else ("GET", "secret")
        print(client.call(method, f"{path}{route}/")["secret"])
    elif args.verb == "test":
        print(f"delivery/{client.call('POST', f'{path}test/')['id']} queued")
    elif args.verb == "deliveries":
        print(_table(client.call("GET", f"{path}deliveries/", state=state)["results"]))
    elif args.verb == "resend":
        ids = (
            [args.value]
            if args.value
            else [it["id"] for it in client.list(f"{path}deliveries/", state=state)]
        )
        for number in ids:
            print(
                f"delivery/{client.call('POST', path + path_of('deliveries', number, 'resend'))['id']} queued"
            )
    else:
        settings = {name: it for name, it in client.call("GET", path).items() if name != "created_at"}
        client.call("PUT", path, settings | {"paused": args.verb == "pause"})
        print(f"webhook/{args.name} {args.verb}d")
    return 0


def _table(deliveries: list[Object]) -> str:
    def answer(attempts: list[Object]) -> str:
        last = attempts[-1] if attempts else {"status": None, "answer": ""}
        return " ".join(f"{last['status'] or ''} {last['answer']}".split())[:120]

    rows = [
        (
            it["id"],
            it["event"],
            it["state"],
            age(it["created_at"]),
            len(it["attempts"]),
            time_until(it["due_at"]),
            answer(it["attempts"]),
        )
        for it in deliveries
    ]
    return table([("ID", "EVENT", "STATE", "AGE", "ATTEMPTS", "NEXT-IN", "ANSWER"), *rows])
