import argparse

from cubeweb.cli.arguments import add_listening_options, node_port_of, number_between
from cubeweb.cli.node_options import add_node_options, read_node_options
from cubeweb.home import Home
from cubeweb.local.cluster import LocalCluster
from cubeweb.local.environment import faults_explained
from cubeweb.local.options import NodeOptions, Options


def configure(parser: argparse.ArgumentParser) -> None:
    add_listening_options(parser)
    parser.add_argument("--nodes", type=number_between(0, 64), default=1, help="how many share this machine")
    parser.add_argument("--webs", type=number_between(1, 64), default=1, help="web processes (default: 1)")
    parser.add_argument("--schedulers", type=number_between(1, 64), default=1, help="default: 1")
    add_node_options(parser, "By default the nodes divide this machine between them.")


def run(args: argparse.Namespace) -> int:
    options = Options(
        host=args.host,
        port=args.port,
        node_host=args.node_host or args.host,
        node_port=node_port_of(args),
        nodes=args.nodes,
        webs=args.webs,
        schedulers=args.schedulers,
        node=read_node_options(args, NodeOptions()),
    )
    with faults_explained():
        LocalCluster(Home.current(), options).run()
    return 0
