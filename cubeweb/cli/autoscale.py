import argparse
import re

from cubespec.quantity import parse_cpu
from cubeweb.cli.arguments import number_between
from cubeweb.cli.client import Client
from cubeweb.cli.selection import add_selection, select_deployments


def _target(text: str) -> dict[str, int]:
    if re.fullmatch(r"[0-9]{1,7}%", text):
        return {"target_utilization": int(text[:-1])}
    try:
        return {"target_millicores": parse_cpu(text)}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a share such as 80% nor CPU such as 500m"
        ) from None


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser, "deployment NAME...", everything=True)
    parser.add_argument("--min", type=number_between(1, 10_000), default=1)
    parser.add_argument("--max", type=number_between(1, 10_000), required=True)
    parser.add_argument("--name", help="by default, the deployment's")
    parser.add_argument(
        "--cpu",
        dest="target",
        type=_target,
        default={},
        help="of the request, as 80%% (the default), or as 500m",
    )
    parser.add_argument("--cpu-percent", dest="target", type=lambda text: _target(f"{text}%"), metavar="N")


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    for item in select_deployments(client, args):
        names = {"name": args.name or item["name"], "project": item["project"], "deployment": item["name"]}
        bounds = {"min_replicas": args.min, "max_replicas": args.max}
        client.call("POST", "autoscalers/", names | bounds | args.target)
        print(f"horizontalpodautoscaler/{names['name']} autoscaled")
    return 0
