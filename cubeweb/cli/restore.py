import argparse
import signal
from pathlib import Path

from cubeweb.backups.restoring import restore
from cubeweb.backups.summary import summary
from cubeweb.home import Home
from cubeweb.local.environment import faults_explained


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="an archive from `cubeweb backup`")


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what is half done is taken back.
    with faults_explained():
        manifest = restore(home := Home.current(), args.file)
    print(f"Restored the backup of {manifest.created_at:%Y-%m-%d %H:%M %Z} into {home.path}.")
    print(summary(manifest, "If that has lost it, run `cubeweb restore` there."))
    if not manifest.control_plane:
        print("Start the node with `cubeweb node run`.")
        return 0
    print("Start the cluster with `cubeweb up`, or start its services.")
    if nodes := sorted({it.node for it in manifest.volumes.saved}):
        print(f"Give it enough --nodes for those that have volumes: {', '.join(nodes)}.")
    return 0
