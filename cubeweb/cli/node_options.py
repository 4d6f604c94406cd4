"""The flags that shape a node, for `up` and for `node`."""

import argparse
import os
from ipaddress import IPv4Address, IPv4Network
from typing import Any

from cubespec.labels import validate_labels
from cubespec.quantity import parse_bytes
from cubespec.resources import CPU, DISK, MEMORY, PODS, Resources, parse_resources
from cubespec.sizes import SMALLEST
from cubeweb.cli.arguments import assignments, number_between
from cubeweb.cli.errors import CommandError
from cubeweb.local.options import NodeOptions

MOST_CAPACITY = 1 << 50
CAPACITY_FLAGS = {"cpu": CPU, "memory": MEMORY, "disk": DISK, "sandboxes": PODS}


def add_node_options(parser: argparse.ArgumentParser, about: str) -> None:
    nodes = parser.add_argument_group("each node", about)
    nodes.add_argument("--node-cpu", metavar="CPUS", help="such as 4 or 500m")
    nodes.add_argument("--node-memory", metavar="BYTES", help="such as 8Gi")
    nodes.add_argument("--node-disk", metavar="BYTES", help="such as 100Gi")
    nodes.add_argument("--node-sandboxes", metavar="COUNT", help="default: 110")
    nodes.add_argument("--node-resource", action="append", default=[], metavar="example.com/gpu=2")
    nodes.add_argument("--node-label", action="append", default=[], metavar="KEY=VALUE")
    nodes.add_argument("--max-starts", type=number_between(1, 1000), help="VMs starting at once (default: 8)")
    nodes.add_argument(
        "--memory-overcommit",
        type=float,
        metavar="FACTOR",
        help="the most that its VMs' memory may add up to, as a multiple of its own (default: 4)",
    )
    nodes.add_argument(
        "--accelerator", choices=["auto", "kvm", "tcg"], help="tcg is emulation (default: auto)"
    )
    nodes.add_argument(
        "--guest-cpu",
        metavar="MODEL[,+FEATURE,-FEATURE]",
        help="a model of QEMU's, host, or auto (default: auto, which is x86-64-v3 if the machine has it)",
    )
    nodes.add_argument("--image-cache", type=parse_bytes, metavar="BYTES", help="default: 20Gi")
    nodes.add_argument(
        "--libvirt-uri",
        choices=["qemu:///embed", "qemu:///system"],
        help="system runs a libvirtd of the node's own, and needs root (default: embed)",
    )
    network = parser.add_argument_group("the guests' network")
    network.add_argument(
        "--open-range",
        dest="opened_ranges",
        type=IPv4Network,
        action="append",
        metavar="10.1.0.0/16",
        help="a private range that guests may reach, such as a package mirror's",
    )
    network.add_argument(
        "--uplink",
        choices=["relay", "kernel"],
        help="kernel is faster, needs root, and turns on this machine's forwarding (default: relay)",
    )
    network.add_argument(
        "--peer-port",
        type=number_between(0, 65000),
        help="where other nodes reach its sandboxes; the nodes of `up` count on from it (default: any)",
    )
    network.add_argument(
        "--port-address",
        type=lambda text: str(IPv4Address(text)),
        metavar="ADDRESS",
        help="where it offers host ports (default: 0.0.0.0, but 127.0.0.1 for `up` with the relay)",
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


def read_node_options(args: argparse.Namespace, earlier: NodeOptions) -> NodeOptions:
    """What the flags leave out stays as it was."""
    given: dict[str, Any] = {
        name: it for name in NodeOptions.model_fields if (it := getattr(args, name, None)) is not None
    }
    given |= {name: None for name in ("accelerator", "guest_cpu") if given.get(name) == "auto"}
    try:
        labels = validate_labels(assignments("--node-label", args.node_label))
    except ValueError as error:
        raise CommandError(f"--node-label: {error}") from None
    options = earlier.model_copy(
        update=given | {"capacity": earlier.capacity | _capacity(args), "labels": labels or earlier.labels}
    )
    if not 0.1 <= options.memory_overcommit <= 100:
        raise CommandError("--memory-overcommit must be from 0.1 to 100")
    for flag, needs_root in (
        ("--uplink=kernel", options.uplink == "kernel"),
        ("--libvirt-uri=qemu:///system", options.libvirt_uri == "qemu:///system"),
    ):
        if needs_root and os.geteuid() != 0:
            raise CommandError(f"{flag} needs root.")
    return options
