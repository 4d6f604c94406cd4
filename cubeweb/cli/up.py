import argparse
import os
from ipaddress import IPv4Address, IPv4Network

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError

from cubenode.errors import NodeError
from cubespec.labels import validate_labels
from cubespec.quantity import parse_bytes
from cubespec.resources import CPU, DISK, MEMORY, PODS, Resources, parse_resources
from cubespec.sizes import SMALLEST
from cubeweb.cli.arguments import assignments, number_between
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home
from cubeweb.local.cluster import LocalCluster
from cubeweb.local.options import Options

MOST_CAPACITY = 1 << 50
CAPACITY_FLAGS = {"cpu": CPU, "memory": MEMORY, "disk": DISK, "sandboxes": PODS}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=number_between(0, 65535), default=8000, help="0 picks a free one")
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: loopback only)"
    )
    parser.add_argument("--nodes", type=number_between(1, 64), default=1, help="how many share this machine")
    nodes = parser.add_argument_group("each node", "By default the nodes divide this machine between them.")
    nodes.add_argument("--node-cpu", metavar="CPUS", help="such as 4 or 500m")
    nodes.add_argument("--node-memory", metavar="BYTES", help="such as 8Gi")
    nodes.add_argument("--node-disk", metavar="BYTES", help="such as 100Gi")
    nodes.add_argument("--node-sandboxes", metavar="COUNT", help="default: 110")
    nodes.add_argument("--node-resource", action="append", default=[], metavar="example.com/gpu=2")
    nodes.add_argument("--node-label", action="append", default=[], metavar="KEY=VALUE")
    nodes.add_argument(
        "--max-starts", type=number_between(1, 1000), default=8, help="VMs starting at once (default: 8)"
    )
    nodes.add_argument(
        "--memory-overcommit",
        type=float,
        default=4,
        metavar="FACTOR",
        help="the most that its VMs' memory may add up to, as a multiple of its own (default: 4)",
    )
    nodes.add_argument(
        "--accelerator", choices=["auto", "kvm", "tcg"], default="auto", help="tcg is emulation"
    )
    nodes.add_argument(
        "--guest-cpu", default="Westmere", metavar="MODEL", help="QEMU's name (default: Westmere)"
    )
    nodes.add_argument(
        "--image-cache", type=parse_bytes, default="20Gi", metavar="BYTES", help="default: 20Gi"
    )
    network = parser.add_argument_group("the guests' network")
    network.add_argument(
        "--open-range",
        type=IPv4Network,
        action="append",
        default=[],
        metavar="10.1.0.0/16",
        help="a private range that guests may reach, such as a package mirror's",
    )
    network.add_argument(
        "--uplink",
        choices=["relay", "kernel"],
        default="relay",
        help="kernel is faster, needs root, and turns on this machine's forwarding (default: relay)",
    )
    network.add_argument(
        "--port-address",
        type=IPv4Address,
        metavar="ADDRESS",
        help="where node-1 offers host ports (default: 127.0.0.1, or with the kernel's uplink 0.0.0.0)",
    )


def _capacity(args: argparse.Namespace) -> Resources:
    given = [
        ("--node-resource", *pair) for pair in assignments("--node-resource", args.node_resource).items()
    ]
    given += [
        (f"--node-{flag}", name, getattr(args, f"node_{flag}")) for flag, name in CAPACITY_FLAGS.items()
    ]
    capacity: Resources = {}
    for flag, name, text in given:
        if text is not None:
            try:
                amounts = parse_resources({name: text}, new_sandbox=name != PODS)
            except ValueError as error:
                raise CommandError(f"{flag}: {str(error).removeprefix(f'{name}: ')}") from None
            if not all(SMALLEST.get(it, 0) <= amount <= MOST_CAPACITY for it, amount in amounts.items()):
                raise CommandError(f"{flag}: no node can have {text}")
            capacity |= amounts
    return capacity


def run(args: argparse.Namespace) -> int:
    if not 0.1 <= args.memory_overcommit <= 100:
        raise CommandError("--memory-overcommit must be from 0.1 to 100")
    if args.uplink == "kernel" and os.geteuid() != 0:
        raise CommandError("--uplink=kernel needs root.")
    try:
        labels = validate_labels(assignments("--node-label", args.node_label))
    except ValueError as error:
        raise CommandError(f"--node-label: {error}") from None
    options = Options(
        host=args.host,
        port=args.port,
        nodes=args.nodes,
        capacity=_capacity(args),
        labels=labels,
        accelerator=None if args.accelerator == "auto" else args.accelerator,
        guest_cpu=args.guest_cpu,
        max_starts=args.max_starts,
        memory_overcommit=args.memory_overcommit,
        uplink=args.uplink,
        opened_ranges=args.open_range,
        port_address=str(args.port_address or ("0.0.0.0" if args.uplink == "kernel" else "127.0.0.1")),
        image_cache=args.image_cache,
    )
    home = Home.current()
    try:
        LocalCluster(home, options).run()
    except (NodeError, ImproperlyConfigured, OSError) as error:
        raise CommandError(str(error)) from error
    except DatabaseError as error:
        raise CommandError(f"Cannot use the database {home.database}: {error}") from error
    return 0
