"""Runs OpenSSH's client, with this command as the proxy that carries its connection."""

import argparse
import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cubespec.streams import CHUNK, Kind
from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, path_of, sandbox_path, stored_credentials
from cubeweb.cli.errors import CommandError
from cubeweb.cli.sockets import opened, relay
from cubeweb.home import Home

DOMAIN = "cubeweb"
USUAL_USER = "user"
GOODBYE_SECONDS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "cubeweb ssh [options] [USER@]SANDBOX [-- COMMAND]\n       cubeweb ssh --config [-n PROJECT]"
    )
    parser.add_argument("sandbox", nargs="?", help="its name or id")
    parser.add_argument(
        "--config",
        action="store_true",
        help=f"print the lines for ~/.ssh/config that make NAME.{DOMAIN} a host",
    )
    for flag in "LRDo":
        parser.add_argument(f"-{flag}", action="append", default=[], metavar="VALUE", help="as for ssh")
    for flag in "ANtT":
        parser.add_argument(f"-{flag}", action="count", default=0, help="as for ssh")
    parser.add_argument("--stdio", action="store_true", help="carry a connection, as ssh's ProxyCommand")
    parser.add_argument("--is-root", action="store_true", help="succeed if the sandbox's user is root")
    parser.add_argument("--suffix", default="", help=argparse.SUPPRESS)
    add_project(parser)
    parser.set_defaults(trailing=[])


def run(args: argparse.Namespace) -> int:
    client = Client(args.project)
    if args.config:
        return _print_config(client)
    if not args.sandbox:
        raise CommandError("Name a sandbox, or give --config.")
    user, _, name = args.sandbox.rpartition("@")
    name = name.removesuffix(args.suffix)
    if args.is_root:
        return int(_account(client.call("GET", sandbox_path(name))["user"]) != "root")
    sandbox = client.started_by_name(name)
    if args.stdio:
        asyncio.run(_carry(client, sandbox["id"], user or None, _account(sandbox["user"])))
        return 0
    words = [it for flag in "LRDo" for value in vars(args)[flag] for it in (f"-{flag}", value)]
    words += [f"-{flag}" for flag in "ANtT" for _ in range(vars(args)[flag])]
    words += [f"-o{line}" for line in _settings(_own_command(f"%r@{sandbox['id']}", "--stdio"))]
    words += ["-l", user or _account(sandbox["user"]), f"{sandbox['name']}.{DOMAIN}", "--", *args.trailing]
    # The user's own file is left out, since its rules for all hosts may name another proxy or key.
    return os.execv(_program("ssh"), ["ssh", "-F", "none", *words])


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise CommandError(f"This needs OpenSSH's `{name}`. On Debian and Ubuntu, install openssh-client.")
    return path


def _account(user: str) -> str:
    """A sandbox's user may be a number, and have a group."""
    return "root" if (name := user.partition(":")[0]) == "0" else name


def _key() -> Path:
    """SSH needs a key, but this one opens nothing by itself: a server trusts it for one connection."""
    if not (path := Home.current().ssh_key).exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            subprocess.run(
                [_program("ssh-keygen"), "-qted25519", "-N", "", "-f", f"{folder}/key"], check=True
            )
            try:
                os.link(f"{folder}/key", path)
            except FileExistsError:
                return path  # Another connection was quicker.
    return path


def _public_key() -> str:
    printed = subprocess.check_output([_program("ssh-keygen"), "-yf", _key()], text=True)
    return " ".join(printed.split()[:2])


def _own_command(tokens: str, *options: str) -> str:
    """As ssh's configuration takes it. An editor starts ssh without this shell's variables."""
    words = ["env", f"CUBEWEB_HOME={Home.current().path}", sys.executable, "-P", "-m", "cubeweb", "ssh"]
    # `Match exec` cannot hold a quotation mark, which shlex would use. So each odd character is escaped.
    escaped = [re.sub(r"([^\w@%+=:,./-])", r"\\\1", it).replace("%", "%%") for it in (*words, *options)]
    return " ".join([*escaped, tokens])


def _quoted(text: str) -> str:
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", text))


def _settings(proxy: str) -> list[str]:
    return [
        f"ProxyCommand {proxy}",
        f"IdentityFile {_quoted(str(_key()).replace('%', '%%'))}",
        "IdentitiesOnly yes",
        "PreferredAuthentications publickey",
        "StrictHostKeyChecking no",
        "UserKnownHostsFile /dev/null",
        "LogLevel ERROR",
    ]


def _print_config(client: Client) -> int:
    project = client.project and client.call("GET", path_of("projects", client.project))["name"]
    suffix = f".{project}.{DOMAIN}" if project else f".{DOMAIN}"
    hosts = f"*{suffix}" if project else f"*{suffix},!*.*{suffix}"  # Those are for other projects.
    options = [f"--suffix={suffix}", *([f"--project={project}"] if project else [])]
    if '"' in _own_command(""):
        raise CommandError("ssh's configuration cannot hold the quotation mark in CUBEWEB_HOME.")
    is_root = _own_command("%h 2>/dev/null", "--is-root", *options)
    lines = [
        f"# `ssh NAME{suffix}` reaches a sandbox of {client.url}, as the user who runs its commands.",
        f'Match host {hosts} exec "{is_root}"',
        "  User root",
        f"Host {hosts.replace(',', ' ')}",
        *(f"  {it}" for it in (f"User {USUAL_USER}", *_settings(_own_command("%r@%h", "--stdio", *options)))),
    ]
    print("\n".join(lines))
    if stored_credentials().get("CUBEWEB_URL", "").rstrip("/") != client.url:
        print(
            "ssh will need CUBEWEB_URL and CUBEWEB_TOKEN in its environment. For an editor, "
            f"run `cubeweb auth login {client.url}` too.",
            file=sys.stderr,
        )
    return 0


async def _carry(client: Client, sandbox_id: str, user: str | None, own_user: str) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    # ssh hangs up on its proxy as it ends. The server is first given time to see that.
    loop.add_signal_handler(signal.SIGHUP, lambda: loop.call_later(GOODBYE_SECONDS, os._exit, 0))

    async def write(kind: Kind, data: bytes) -> None:
        file = (sys.stdout if kind is Kind.OUTPUT else sys.stderr).buffer
        await asyncio.to_thread(lambda: (file.write(data), file.flush()))

    request = {"user": user, "key": _public_key()}
    try:
        async with opened(client, path_of("sandboxes", sandbox_id, "ssh"), request) as socket:
            await relay(socket, partial(reader.read, CHUNK), write)
    except CommandError as error:
        if error.code != "invalid" or user == own_user:
            raise
        raise CommandError(
            f"{error} Its commands run as {own_user}: put `{own_user}@` before its name."
        ) from None
