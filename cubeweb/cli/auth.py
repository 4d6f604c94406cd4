import argparse
import hashlib
import json
import os
import secrets
import socket
import sys
import threading
import time
import webbrowser
from urllib.parse import urlencode

from cubespec.environment import TOKEN_PREFIX, client_variables, export_lines, login_code
from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, path_of, stored_login
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home, write_private

VERBS = """
login URL    get a token through the browser, and keep it for later commands
status       say who you are, and where
env          print the variables for the E2B SDK: eval "$(cubeweb auth env)"
logout       revoke the token that `login` got, and forget it
link [USER]  on the control plane: print a link that logs a user in once, by default an operator
"""
PATIENCE_SECONDS = 600
POLL_SECONDS = 1
PREFIX_LENGTH = 9


def configure(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, VERBS
    parser.add_argument("verb", choices=[line.split()[0] for line in VERBS.strip().split("\n")])
    parser.add_argument("value", nargs="?", metavar="URL|USER")
    parser.add_argument("--no-browser", action="store_true", help="only print the link")
    add_project(parser)


def run(args: argparse.Namespace) -> int:
    if args.verb != "link" and bool(args.value) != (args.verb == "login"):
        raise CommandError(f"Write one of:{VERBS.rstrip()}")
    {"login": _login, "status": _status, "env": _env, "logout": _logout, "link": _link}[args.verb](args)
    return 0


def _described(client: Client) -> str:
    who = client.call("GET", "whoami/")
    return f"Logged in to {client.url} as {who['user']}, in project {who['project']}."


def _once_allowed(client: Client) -> str | None:
    try:
        return _described(client)
    except CommandError as error:
        if error.code != "authentication_failed":
            raise
    return None


def _login(args: argparse.Namespace) -> None:
    """The secret is made here. The browser is given only its hash."""
    secret, url = (
        TOKEN_PREFIX + secrets.token_hex(24),
        args.value if "://" in args.value else f"https://{args.value}",
    )
    client = Client(known=(login := {"CUBEWEB_URL": url.rstrip("/"), "CUBEWEB_TOKEN": secret}))
    _once_allowed(client)  # A wrong address is found out before a browser opens.
    digest = hashlib.sha256(secret.encode()).hexdigest()
    query = {"digest": digest, "prefix": secret[:PREFIX_LENGTH], "name": f"cubeweb on {socket.gethostname()}"}
    link = f"{client.url}/authorize/?{urlencode(query | ({'project': args.project} if args.project else {}))}"
    print(f"Open this link, and type the code {login_code(digest)} there:\n\n  {link}\n", file=sys.stderr)
    has_screen = sys.platform != "linux" or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
    if has_screen and not args.no_browser:
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (described := _once_allowed(client)):
        if time.monotonic() > deadline:
            raise CommandError("Nobody allowed the login within 10 minutes.")
        time.sleep(POLL_SECONDS)
    (home := Home.current()).path.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(home.login, json.dumps({"format": 1, **login}))
    print(described)
    if "CUBEWEB_URL" in os.environ:
        print("In this shell, CUBEWEB_URL and CUBEWEB_TOKEN still come first. Unset them.", file=sys.stderr)


def _status(_: argparse.Namespace) -> None:
    print(_described(Client()))


def _env(_: argparse.Namespace) -> None:
    client = Client()
    print(export_lines(client_variables(client.url, client.token)))


def _logout(_: argparse.Namespace) -> None:
    if not (login := stored_login()):
        raise CommandError("You have not logged in with `cubeweb auth login`.")
    client = Client(known=login)
    try:
        client.call("DELETE", path_of("tokens", client.call("GET", "whoami/")["token"]))
    except CommandError as error:
        if error.code != "authentication_failed":
            print(f"warning: the token is not revoked. Do that in the console. {error}", file=sys.stderr)
    Home.current().login.unlink()
    print(f"Logged out of {client.url}.")


def _link(args: argparse.Namespace) -> None:
    from cubeweb.local.login_link import link_for

    print(link_for(args.value))
    print("It works once, within 10 minutes.", file=sys.stderr)
