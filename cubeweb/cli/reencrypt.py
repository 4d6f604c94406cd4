import argparse

from cubeweb.cli.errors import CommandError
from cubeweb.home import Home
from cubeweb.local.environment import faults_explained, set_up_django


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it on the control plane, with its variables, once every process has the new key."


def run(args: argparse.Namespace) -> int:
    problems: list[str] = []
    with faults_explained():
        set_up_django(Home.current())
        from cubeweb.local.reencryption import reencrypt

        values, files = reencrypt(problems)
    print(f"Rewrote {values} values in the database and {files} files in the store.")
    if problems:
        raise CommandError("\n".join([*problems[:20], f"{len(problems)} are left, so keep the older keys."]))
    return 0
