import argparse
import os

from cubeweb.cli.arguments import add_listening_options, node_port_of
from cubeweb.cli.errors import CommandError
from cubeweb.local import broker, claims, services
from cubeweb.local.environment import export_addresses, faults_explained, limit_malloc_arenas
from cubeweb.local.foreground import allow_open_files


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "role", choices=["web", "scheduler", "clock", "builder"], help="any number of each may run"
    )
    add_listening_options(parser)


def run(args: argparse.Namespace) -> int:
    if missing := [it for it in ("CUBEWEB_DATABASE_URL", "CUBEWEB_REDIS_URL") if not os.environ.get(it)]:
        raise CommandError(f"Set {' and '.join(missing)}. `cubeweb up` runs a cluster without them.")
    with faults_explained():
        broker.refuse_cluster_mode()
    allow_open_files()
    limit_malloc_arenas()
    if args.role == "web":
        node_host = args.node_host or args.host
        listener = claims.listen(args.host, args.port, "--port", shared=True)
        for_nodes = claims.listen(node_host, node_port_of(args), "--node-port", shared=True)
        export_addresses(args.host, node_host, for_nodes.getsockname()[1])
        child = services.web(listener, for_nodes=for_nodes)
    else:
        child = {"scheduler": services.scheduler, "clock": services.clock, "builder": services.builder}[
            args.role
        ]()
    for descriptor in child.pass_fds:
        os.set_inheritable(descriptor, True)
    command = list(child.command() or ())
    os.execve(command[0], command, os.environ | {"DJANGO_SETTINGS_MODULE": "cubeweb.settings"})
