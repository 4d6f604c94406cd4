"""The long fault run: python -m benchmarks.faults [--faults 200] [--seed 1]"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.faults import Run
from tests.support.fleet import fleet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="cubeweb-faults-"))
    print(f"The logs are in {folder}", flush=True)
    with fleet(folder) as cluster:
        run = Run(cluster, args.seed).carry_out(args.faults, lambda line: print(line, flush=True))
    print(
        f"Faults: {dict(run.injected)}\nWork: {dict(run.done)}\n{len(run.violations)} violations",
        *run.violations,
        sep="\n",
    )
    sys.exit(bool(run.violations))


if __name__ == "__main__":
    main()
