import argparse
import os
import socket
import sys
import time

from cubenode import images
from cubenode.errors import NodeError
from cubespec.labels import validate_name
from cubeweb.cli.arguments import number_between, seconds
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.node_options import add_node_options, read_node_options
from cubeweb.home import Home, cache_folder
from cubeweb.local import checks, claims, membership
from cubeweb.local.joined import JoinedNode, Stopping
from cubeweb.local.membership import Membership
from cubeweb.local.options import NodeOptions
from cubeweb.local.terminal import Terminal

VERBS = """
token        print the command that makes another machine a node
prepare      build the guests' kernel and base image now, which a first start would wait for
join URL     make this machine a node, and run it
run          run this machine's node; stopping it leaves its VMs running
stop         end the VMs that a stopped `run` has left
revoke NAME  cut a node off at once, whatever runs on it
replace-certificate
             give the cluster a new certificate, which joined nodes take over by themselves
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, VERBS
    parser.add_argument("verb", choices=list(ACTIONS))
    parser.add_argument("target", nargs="?", metavar="URL|NAME")
    parser.add_argument("--token", help="the join token; - reads it from standard input")
    parser.add_argument("--name", help="the node's name (default: its host name)")
    parser.add_argument("--lifetime", type=seconds, default=900, help="of a new token (default: 15m)")
    parser.add_argument("--no-run", action="store_true", help="only join, and leave running it to a service")
    parser.add_argument(
        "--gateway-host", metavar="ADDRESS", help="where the control plane reaches this machine"
    )
    parser.add_argument("--gateway-port", type=number_between(1, 65535), help="default: 8444")
    parser.add_argument("--force", action="store_true", help="replace it without waiting for nodes")
    add_node_options(parser, "For `join` and `run`. They are remembered.")


def run(args: argparse.Namespace) -> int:
    if (args.target is None) == (args.verb in ("join", "revoke")):
        raise CommandError(f"Write one of:{VERBS.rstrip()}")
    try:
        ACTIONS[args.verb](args)
    except (NodeError, OSError) as error:
        raise CommandError(str(error)) from error
    return 0


def _token(args: argparse.Namespace) -> None:
    invitation = Client().call("POST", "join-tokens/", {"name": args.name, "lifetime": args.lifetime})
    print(invitation["command"])
    if invitation["is_local"]:
        print(
            "Only this machine can reach that address. For others, start the cluster with --node-host.",
            file=sys.stderr,
        )


def _revoke(args: argparse.Namespace) -> None:
    Client().call("POST", path_of("nodes", args.target, "revoke"))
    print(f"node/{args.target} revoked")


def _replace_certificate(args: argparse.Namespace) -> None:
    client, said = Client(), None
    status = client.call("POST", "cluster-certificate/", {})
    if left_behind := args.force and status["awaited_nodes"]:
        status = client.call("POST", "cluster-certificate/", {"force": True})
    while status["next_fingerprint"]:
        if not status["awaited_nodes"]:  # The last one that was waited for has been revoked or deleted.
            status = client.call("POST", "cluster-certificate/", {})
            continue
        if said != (said := status["awaited_nodes"]):
            print(f"Waiting for {', '.join(said)} to trust the new certificate.", file=sys.stderr)
        time.sleep(1)
        status = client.call("GET", "cluster-certificate/")
    print(f"The cluster's certificate is now {status['fingerprint']}.")
    if left_behind:
        print(f"These must join again: {', '.join(left_behind)}.", file=sys.stderr)


def _prepare(_: argparse.Namespace) -> None:
    """It touches no home, so the service of an earlier release can keep running meanwhile."""
    terminal = Terminal()
    try:
        images.build_all(cache_folder(), terminal.progress)
    finally:
        terminal.end_progress()
    print(f"The images are ready in {cache_folder()}.")


def _updated(joined: Membership, args: argparse.Namespace) -> Membership:
    given = {name: it for name in ("gateway_host", "gateway_port") if (it := getattr(args, name))}
    return joined.model_copy(update=given | {"options": read_node_options(args, joined.options)})


def _join(args: argparse.Namespace) -> None:
    """Whatever can fail on this machine is tried before the token is spent."""
    home = Home.current()
    if not (token := sys.stdin.readline() if args.token == "-" else args.token):
        raise CommandError("Give the join token with --token. `cubeweb node token` makes one.")
    try:
        name = validate_name(args.name or socket.gethostname().lower())
    except ValueError as error:
        raise CommandError(f"--name: {error}") from None
    checks.require(home, needs_kvm=read_node_options(args, NodeOptions()).accelerator == "kvm")
    with claims.lock_home(home):
        if home.database.exists():
            raise CommandError(
                f"{home.path} holds a control plane. Give the node a folder of its own with CUBEWEB_HOME."
            )
        earlier = Membership.load(home) if home.membership.exists() else None
        if earlier and JoinedNode(home, earlier).is_alive():
            raise CommandError(f"Node {earlier.name} still has VMs here. End them first: cubeweb node stop")
        kept = {it: getattr(earlier, it) for it in ("options", "gateway_host", "gateway_port") if earlier}
        joined = _updated(membership.join(args.target, token, name).model_copy(update=kept), args)
        joined.save(home)
    print(f"Joined as {joined.name}.", flush=True)
    if not args.no_run:  # As a new program, whose command line does not hold the token.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "cubeweb", "node", "run"])


def _run(args: argparse.Namespace) -> None:
    stored = Membership.load(home := Home.current())
    if (joined := _updated(stored, args)) != stored:
        joined.save(home)
    JoinedNode(home, joined).run()


def _stop(_: argparse.Namespace) -> None:
    Stopping(home := Home.current(), Membership.load(home)).run()


ACTIONS = {
    "token": _token,
    "prepare": _prepare,
    "join": _join,
    "run": _run,
    "stop": _stop,
    "revoke": _revoke,
    "replace-certificate": _replace_certificate,
}
