"""The options that describe a sandbox, which `run` and `job run` share."""

import argparse
import json

from cubespec.kinds.writing import stated
from cubespec.labels import ANNOTATED
from cubeweb.cli.arguments import add_network_options, assignments, network_policy, seconds, split_taint
from cubeweb.cli.client import Object
from cubeweb.cli.errors import CommandError

AS_GIVEN = ("lifetime", "node_name", "priority_class", "scheduler_name", "on_eviction", *ANNOTATED)


def add_sandbox_options(parser: argparse.ArgumentParser) -> None:
    many: Object = {"action": "append", "default": []}
    parser.add_argument("-l", "--labels", metavar="KEY=VALUE,...", **many)
    parser.add_argument("--requests", metavar="cpu=100m,memory=256Mi", **many)
    parser.add_argument("--limits", metavar="cpu=1,memory=1Gi,disk=4Gi", **many)
    parser.add_argument("--node-name")
    parser.add_argument("--node-selector", metavar="KEY=VALUE,...", **many)
    parser.add_argument("--toleration", metavar="KEY[=VALUE][:EFFECT]", **many)
    parser.add_argument("--priority-class")
    parser.add_argument("--on-eviction", choices=["Pause", "Terminate"], help="default: Pause")
    parser.add_argument(
        "--checkpoint-every", type=seconds, help="save it this often, so that it outlives its node"
    )
    parser.add_argument("--outputs", metavar="/PATH,...", help="saved when its main command ends")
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


def sandbox_fields(args: argparse.Namespace, own: Object) -> Object:
    """Those of the options, then the command's own, and last of all `--overrides`."""
    body: Object = {
        "tolerations": list(map(_toleration, args.toleration)),
        "mounts": list(map(_mount, args.volume)),
        "network": network_policy(args),
    }
    body |= stated(
        env_from=[_source("--env-from", it) for it in args.env_from],
        files_from=list(map(_file_source, args.files_from)),
        private_network=args.private_network,
    )
    for name in ("labels", "requests", "limits", "node_selector"):
        body[name] = assignments(f"--{name.replace('_', '-')}", getattr(args, name))
    body |= {name: value for name in AS_GIVEN if (value := getattr(args, name, None)) is not None}
    try:
        return body | own | dict(json.loads(args.overrides))
    except (ValueError, TypeError) as error:
        raise CommandError(f"--overrides must be a JSON object: {error}") from None


def program_fields(args: argparse.Namespace) -> Object:
    env = assignments("--env", args.env, commas=False)
    return {"command": args.trailing, "env": env, "user": args.user, "workdir": args.workdir}
