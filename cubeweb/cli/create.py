"""`create secret|configmap|service`, as kubectl spells them."""

import argparse
import base64
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from cubespec.export import as_yaml
from cubespec.kinds import config_map, secret, service
from cubespec.kinds.base import Kind
from cubespec.kinds.writing import manifest_of, stated
from cubespec.manifests import ManifestError
from cubespec.manifests.encoding import decode
from cubespec.secrets import MAX_BYTES
from cubespec.sources import KEY
from cubeweb.cli.arguments import add_project, assignments
from cubeweb.cli.client import Client, Object
from cubeweb.cli.errors import CommandError

LOOKS_LIKE_SHELL = re.compile(r"""^["'\s]|\s#|\s$""")
FORMS = """cubeweb create secret generic NAME [--from-literal=KEY=VALUE] [--from-file=[KEY=]PATH] ...
       cubeweb create secret tls NAME --cert=FILE --key=FILE
       cubeweb create configmap NAME [--from-literal=KEY=VALUE] [--from-file=[KEY=]PATH] ...
       cubeweb create service clusterip NAME --tcp=PORT[:TARGET] [--selector=KEY=VALUE]"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = FORMS
    parser.epilog = "To change one that exists: cubeweb create ... --dry-run -o yaml | cubeweb apply -f -"
    parser.add_argument("words", nargs="+", help=argparse.SUPPRESS)
    many: Object = {"action": "append", "default": []}
    parser.add_argument("--from-literal", metavar="KEY=VALUE", **many)
    parser.add_argument("--from-file", metavar="[KEY=]PATH", help="a file, or the files of a folder", **many)
    parser.add_argument("--from-env-file", metavar="PATH", help="with a line KEY=VALUE for each", **many)
    parser.add_argument("--cert", metavar="FILE", help="becomes tls.crt")
    parser.add_argument("--key", metavar="FILE", help="becomes tls.key")
    parser.add_argument("--type", help=argparse.SUPPRESS)
    parser.add_argument("--tcp", metavar="PORT[:TARGET],...", **many)
    parser.add_argument("--udp", metavar="PORT[:TARGET],...", **many)
    parser.add_argument("--selector", metavar="KEY=VALUE,...", help="default: app=NAME", **many)
    parser.add_argument("--clusterip", choices=["None"], help="for a headless service")
    parser.add_argument("--dry-run", nargs="?", choices=["client"], const="client", help="send nothing")
    parser.add_argument("-o", "--output", choices=["yaml"], help="with --dry-run, print it with its values")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    if args.output and not args.dry_run:
        raise CommandError("Give -o only with --dry-run.")
    kind, request, body = _read(args)
    request |= {"name": args.words[-1], "project": args.project}
    if args.output:
        print(as_yaml(manifest_of(kind.api_version, kind.manifest_kind, request, **body)), end="")
        return 0
    if not args.dry_run:
        Client().call("POST", f"{kind.collection}/", request)
    print(f"{kind.name}/{request['name']} created{' (dry run)' * bool(args.dry_run)}")
    return 0


def _read(args: argparse.Namespace) -> tuple[Kind, Object, Object]:
    """Its request, and the same as the body of a manifest."""
    match args.words:
        case ["secret", "generic" | "tls" as sort, _]:
            if sort == "tls" and not (args.cert and args.key):
                raise CommandError("Give --cert and --key.")
            encoded = _encoded(_contents(args))
            return secret.KIND, {"binary_values": encoded}, {"data": encoded}
        case ["configmap" | "cm", _]:
            texts, others = _split(_contents(args))
            return (
                config_map.KIND,
                {"values": texts, "binary_values": others},
                stated(data=texts, binaryData=others),
            )
        case ["service" | "svc", "clusterip", name]:
            spec = {
                "selector": assignments("--selector", args.selector) or {"app": name},
                "ports": list(_ports(args)),
            }
            return (
                service.KIND,
                spec | {"headless": bool(args.clusterip)},
                {"spec": spec | stated(clusterIP=args.clusterip)},
            )
        case ["secret", "docker-registry", *_]:
            raise CommandError("Give the project a login for a registry with `cubeweb login`.")
    raise CommandError("Write one of:\n" + "\n".join(it.strip() for it in FORMS.split("\n")))


def _ports(args: argparse.Namespace) -> Iterator[Object]:
    for protocol in ("tcp", "udp"):
        for text in (it for given in getattr(args, protocol) for it in given.split(",")):
            if not (match := re.fullmatch(r"([0-9]{1,5})(?::(?:([0-9]{1,5})|(.+)))?", text)):
                raise CommandError(f"--{protocol}: write PORT or PORT:TARGET, not {text!r}")
            target = match[3] or int(match[2] or match[1])
            yield {"port": int(match[1]), "targetPort": target, "protocol": protocol.upper()}


def _encoded(contents: dict[str, bytes]) -> dict[str, str]:
    return {key: base64.b64encode(it).decode() for key, it in contents.items()}


def _split(contents: dict[str, bytes]) -> tuple[dict[str, str], dict[str, str]]:
    texts = {key: text for key, it in contents.items() if (text := it.decode(errors="ignore")).encode() == it}
    return texts, _encoded({key: it for key, it in contents.items() if key not in texts})


def _contents(args: argparse.Namespace) -> dict[str, bytes]:
    contents: dict[str, bytes] = {}
    try:
        for key, value in _entries(args):
            if key in contents:
                raise CommandError(f"The key {key} is given twice.")
            contents[key] = value
            if sum(map(len, contents.values())) > MAX_BYTES:
                raise CommandError(f"The values may hold at most {MAX_BYTES >> 20} MiB together.")
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}") from None
    return contents


def _bytes_of(path: str | Path) -> bytes:
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        return file.read(MAX_BYTES + 1)


def _entries(args: argparse.Namespace) -> Iterator[tuple[str, bytes]]:
    for text in args.from_literal:
        key, equals, value = text.partition("=")
        if not (key and equals):  # The text is not repeated, as it may be the value alone.
            raise CommandError("--from-literal: write KEY=VALUE")
        yield key, os.fsencode(value)
    for key, path in (("tls.crt", args.cert), ("tls.key", args.key)):
        yield from [(key, _bytes_of(path))] if path else []
    for text in args.from_file:
        key, path = text.split("=", 1) if "=" in text else ("", text)
        if not os.path.isdir(path):
            yield key or Path(path).name, _bytes_of(path)
        elif key:
            raise CommandError(f"--from-file: {path} is a folder, whose files give their names to the keys")
        else:
            yield from ((it.name, _bytes_of(it)) for it in sorted(Path(path).iterdir()) if it.is_file())
    for path in args.from_env_file:
        yield from _env_file(path)


def _env_file(path: str) -> Iterator[tuple[str, bytes]]:
    """As kubectl reads it: quotes are part of a value, and a name alone takes the variable's."""
    if len(data := _bytes_of(path)) > MAX_BYTES:
        raise CommandError(f"{path} may hold at most {MAX_BYTES >> 20} MiB.")
    try:
        lines = decode(data, path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    except ManifestError as error:
        raise CommandError(str(error)) from None
    for number, line in enumerate(map(str.lstrip, lines), 1):
        key, equals, value = line.partition("=")
        if not line or line.startswith("#"):
            continue
        if not re.fullmatch(KEY, key) or not (equals or key in os.environ):
            raise CommandError(f"{path}:{number}: write KEY=VALUE, with no space in or after the key")
        if LOOKS_LIKE_SHELL.search(value):
            kept = "keeps its quotes, its comment and the spaces around it"
            print(f"warning: {path}:{number}: as with kubectl, the value of {key} {kept}", file=sys.stderr)
        yield key, value.encode() if equals else os.fsencode(os.environ[key])
