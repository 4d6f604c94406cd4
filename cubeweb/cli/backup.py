import argparse
import signal
from pathlib import Path

from cubespec.quantity import format_bytes
from cubeweb.backups.saving import back_up
from cubeweb.backups.summary import summary
from cubeweb.home import Home
from cubeweb.local.environment import faults_explained


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="the new archive; unless CUBEWEB_ENCRYPT says so, it is not encrypted",
    )
    parser.add_argument(
        "--base",
        "--incremental",
        type=Path,
        metavar="EARLIER",
        help="leave out what this archive already has",
    )
    parser.add_argument(
        "--skip-busy-volumes", action="store_true", help="leave out the volumes that running sandboxes use"
    )


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the draft is removed.
    with faults_explained():
        manifest = back_up(
            home := Home.current(),
            args.file,
            skip_busy=args.skip_busy_volumes,
            base=getattr(args, "base", None),
        )
        size = format_bytes(-(-args.file.stat().st_size >> 20) << 20)
    print(f"Saved {home.path} to {args.file} ({size}).")
    print(summary(manifest, "Run `cubeweb backup` there."))
    return 0
