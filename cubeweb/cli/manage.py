"""Django's own commands, also where there is no checkout with its `manage.py`."""

import argparse
import sys

from django.core.management import execute_from_command_line

from cubeweb.home import Home
from cubeweb.local.environment import faults_explained, set_up_django


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(takes_any=True)


def run(args: argparse.Namespace) -> int:
    with faults_explained():
        set_up_django(Home.current())
        execute_from_command_line(["cubeweb manage", *sys.argv[2:]])
    return 0
