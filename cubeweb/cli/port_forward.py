import argparse
import asyncio
import contextlib
import re
import sys
from functools import partial

from cubespec.streams import CHUNK, Kind
from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.kinds import find_kind
from cubeweb.cli.sockets import opened, relay
from cubeweb.cli.text import printable

COLLECTIONS = ("sandboxes", "services", "deployments")
# After these, no later connection could work either.
FINAL = ("not_found", "gone", "forbidden", "invalid", "not_authenticated", "authentication_failed")


def _pair(text: str) -> tuple[int, int | str]:
    if match := re.fullmatch(r"(?:([0-9]{0,5}):)?(?:([0-9]{1,5})|([a-z][-a-z0-9]*))", text):
        remote: int | str = int(match[2]) if match[2] else match[3]
        local = remote if match[1] is None else int(match[1] or 0)
        if isinstance(local, int) and local < 65536 and (isinstance(remote, str) or 0 < remote < 65536):
            return local, remote
    raise argparse.ArgumentTypeError(f"{text!r} is not a port or a pair of ports, such as 8080:80")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="SANDBOX|service/NAME|deployment/NAME")
    parser.add_argument(
        "ports", nargs="+", type=_pair, metavar="[LOCAL:]REMOTE", help=":REMOTE picks a free local port"
    )
    parser.add_argument("--address", default="localhost", help="to listen on (default: loopback only)")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    word, _, name = args.target.rpartition("/")
    if (kind := find_kind(word or "sandbox")).collection not in COLLECTIONS:
        raise CommandError("Only sandboxes, services and deployments have ports.")
    client = Client(args.project)
    target = client.call("GET", path_of(kind.collection, name))
    path = path_of(kind.collection, target["id"] if kind.name == "sandbox" else name, "tunnel")
    raise asyncio.run(_listen(client, path, args.address, args.ports))


async def _listen(
    client: Client, path: str, address: str, pairs: list[tuple[int, int | str]]
) -> CommandError:
    """Returns the error that ends it."""
    failures: asyncio.Queue[CommandError] = asyncio.Queue()

    async def forward(remote: int | str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def write(_: Kind, data: bytes) -> None:
            try:
                writer.write(data)
                await writer.drain()
            except OSError:
                raise BrokenPipeError from None

        with contextlib.closing(writer), contextlib.suppress(BrokenPipeError, asyncio.CancelledError):
            try:
                async with opened(client, path, {"port": remote}) as socket:
                    await relay(socket, partial(reader.read, CHUNK), write)
            except CommandError as error:
                failures.put_nowait(error)

    for local, remote in pairs:
        # Each address would get another free port.
        host = "127.0.0.1" if address == "localhost" and not local else address
        try:
            server = await asyncio.start_server(partial(forward, remote), host, local)
        except (OSError, UnicodeError) as error:
            return CommandError(f"Cannot listen on port {local} of {address}: {error}")
        for host, port, *_ in sorted(it.getsockname() for it in server.sockets):
            print(f"Forwarding from {f'[{host}]' if ':' in host else host}:{port} -> {remote}", flush=True)
    while (failure := await failures.get()).code not in FINAL:
        print(printable(f"A connection failed: {failure}"), file=sys.stderr)
    return failure
