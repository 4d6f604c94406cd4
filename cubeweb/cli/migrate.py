import argparse

from cubeweb.home import Home
from cubeweb.local.environment import faults_explained, set_up_django


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--print-token", action="store_true", help="make a token of the first operator's, and print only that"
    )


def run(args: argparse.Namespace) -> int:
    with faults_explained():
        set_up_django(home := Home.current())
        from cubeweb.local import database

        operator = database.prepare(home)
        if args.print_token:
            print(database.operator_token(home, operator))
        elif home.admin_password.exists():
            print(f"The database is up to date. The password of {operator} is in {home.admin_password}")
        else:
            print("The database is up to date.")
    return 0
