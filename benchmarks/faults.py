"""The long fault run: python -m benchmarks.faults [--faults 200] [--seed 1] [--soak MINUTES] [--upgrade]"""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path

from tests.support.cluster import CUBEWEB
from tests.support.faults import Run
from tests.support.fleet import fleet
from tests.support.release import Installation

FAULTS_BEFORE_THE_UPGRADE = 12


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calm", type=float, default=8, help="the most seconds between two faults")
    parser.add_argument(
        "--soak", type=float, default=0, help="minutes of work with no fault, after the faults"
    )
    parser.add_argument("--upgrade", action="store_true", help="begin with the last release")
    args, say = parser.parse_args(), functools.partial(print, flush=True)
    os.chdir(
        folder := Path(tempfile.mkdtemp(prefix="cubeweb-faults-"))
    )  # The release must not find our code.
    say(f"The logs are in {folder}")
    release = Installation(folder / "installed") if args.upgrade else None
    with fleet(folder, program=release.program if release else CUBEWEB) as cluster:
        run = Run(cluster, args.seed, longest_calm=args.calm)
        run.is_released = args.upgrade
        with run.in_use():
            if release:
                run.inject(FAULTS_BEFORE_THE_UPGRADE, say)
                run.upgrade(release)
            run.inject(args.faults - run.injected.total(), say)
            run.soak(60 * args.soak, say)
    say(f"Faults: {dict(run.injected)}\nWork: {dict(run.done)}\n{len(run.violations)} violations")
    say(*run.violations, sep="\n")
    sys.exit(bool(run.violations))


if __name__ == "__main__":
    main()
