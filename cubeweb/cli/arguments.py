"""Kinds of argument that several commands take."""

import argparse
import re
from collections.abc import Callable, Iterable

from cubespec.durations import parse_duration
from cubespec.moments import parse_moment
from cubeweb.cli.errors import CommandError


def seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def number_between(least: int, most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return convert


def assignments(flag: str, given: Iterable[str], *, commas: bool = True) -> dict[str, str]:
    """Read `a=1,b=2` from each use of a flag."""
    found = {}
    for item in (part for text in given for part in (text.split(",") if commas else [text])):
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise CommandError(f"{flag}: write KEY=VALUE, not {item!r}")
        found[key] = value
    return found


def split_taint(text: str) -> tuple[str, str | None, str]:
    """`key[=value][:Effect]` as its parts."""
    pair, _, effect = text.partition(":")
    key, equals, value = pair.partition("=")
    return key, value if equals else None, effect


def add_project(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--project", "--namespace", help="by default, the token's project")


def add_wait_timeout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--wait-timeout", type=seconds, help="stop waiting for it to run; it stays in the queue"
    )


def add_command_options(parser: argparse.ArgumentParser) -> None:
    """The options of `run` and `exec`, and the command after `--`."""
    add_project(parser)
    parser.add_argument("-i", "--stdin", action="store_true", help="pass standard input on")
    parser.add_argument("-t", "--tty", action="store_true", help="give the command a terminal")
    parser.add_argument("-e", "--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("-u", "--user", help="by default, the template's")
    parser.add_argument("-w", "--workdir", help="by default, the user's home")
    parser.add_argument("--timeout", type=seconds, help="kill the command after this long, and exit with 124")
    parser.set_defaults(trailing=[])


def add_network_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offline", action="store_true", help="no network at all")
    parser.add_argument(
        "--allow", action="append", default=[], metavar="RANGE|NAME,...", help="alone, it denies the rest"
    )
    parser.add_argument("--deny", action="append", default=[], metavar="RANGE,...")
    parser.add_argument("--bandwidth", metavar="BYTES", help="a second, each way, such as 10Mi")
    parser.add_argument(
        "--header",
        action="append",
        default=[],
        metavar="HOST[:PORT]=NAME:VALUE",
        help="the node sets it in HTTPS requests to the host; ${secret:NAME} stands for a secret's value",
    )


def _rules(headers: Iterable[str]) -> list[dict[str, object]]:
    found: dict[tuple[str, int], dict[str, str]] = {}
    for text in headers:
        if not (match := re.fullmatch(r"([^=:]+)(?::([0-9]{1,5}))?=([^:]+):(.*)", text)):
            raise CommandError(
                "--header: write 'HOST=NAME: VALUE', as in 'api.example.org=X-Key: ${secret:api}'"
            )
        found.setdefault((match[1], int(match[2] or 443)), {})[match[3]] = match[4].strip()
    return [{"host": host, "port": port, "headers": it} for (host, port), it in found.items()]


def network_policy(args: argparse.Namespace) -> dict[str, object]:
    lists = {
        name: [it for text in getattr(args, name) for it in text.split(",")] for name in ("allow", "deny")
    }
    rules = {"rules": _rules(args.header)} if getattr(args, "header", None) else {}
    return {"offline": args.offline, "bandwidth": args.bandwidth, **lists, **rules}


def add_listening_options(parser: argparse.ArgumentParser) -> None:
    port = number_between(0, 65535)
    parser.add_argument("--port", type=port, default=8000, help="0 picks a free one")
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: loopback only)"
    )
    parser.add_argument(
        "--node-port", type=port, help="for other machines' nodes, over TLS (default: --port plus 443)"
    )
    parser.add_argument("--node-host", help="the address of that (default: --host)")


def node_port_of(args: argparse.Namespace) -> int:
    if args.node_port is not None:
        return int(args.node_port)
    return args.port + 443 if 0 < args.port <= 65535 - 443 else 0


def moment(text: str) -> str:
    try:
        return parse_moment(text).isoformat()
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_period(parser: argparse.ArgumentParser, since: str | None = None) -> None:
    default = f" (default: {since})" if since else ""
    parser.add_argument("--since", type=moment, default=since, help=f"such as 7d or 2027-01-31{default}")
    parser.add_argument("--until", type=moment, help="in the same form")
