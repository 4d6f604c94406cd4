import argparse

from cubeweb.home import Home
from cubeweb.local import checks, qemu_upgrades


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if something would keep a cluster from starting."


def run(args: argparse.Namespace) -> int:
    findings = [*checks.examine(home := Home.current()), *qemu_upgrades.examine(home)]
    for finding in findings:
        if finding.fault:
            print(f"{'FAULT' if finding.fatal else 'note':<6}{finding.fault}")
            print(f"      To mend it: {finding.remedy}")
        else:
            print(f"ok    {finding.subject}")
    return int(any(finding.fault and finding.fatal for finding in findings))
