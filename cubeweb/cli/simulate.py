"""`cubeweb simulate`: where the pending pods of some manifests would go."""

import argparse
import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from apps.scheduling.engine import Decision, Workload
from apps.scheduling.engine.simulation import Scenario, build_scenario, simulate
from cubespec.manifests import ManifestError, read_manifests

# Dumps of live clusters are far larger than anything written by hand.
MAX_BYTES = 64 * 2**20
MAX_WARNINGS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="YAML or JSON, each a scenario of its own; - is standard input",
    )
    parser.add_argument(
        "-o", "--output", choices=["table", "json"], default="table", help="json: a line per file"
    )
    parser.add_argument(
        "--explain", action="store_true", help="also show rejected nodes and the leaders' scores"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="breaks ties between equally good nodes (default 0)"
    )


def run(args: argparse.Namespace) -> int:
    refused = False
    for file in args.files:
        try:
            with _collector_paused():
                scenario = _load(file)
        except ManifestError as error:
            print(f"error: {_printable(str(error))}", file=sys.stderr)
            refused = True
            continue
        if args.output == "json":
            decisions = simulate(scenario, seed=args.seed, explain=args.explain)
            records = {workload.key: _record(workload, decision) for workload, decision in decisions}
            print(json.dumps({"file": file, "decisions": list(records.values())}))
        else:
            if len(args.files) > 1:
                print(f"==> {_printable(file)} <==")
            print("\n".join(map(_printable, _table(scenario, args.seed, args.explain))))
    return int(refused)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large dump makes millions of lasting objects, which the collector would scan again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _load(file: str) -> Scenario:
    try:
        with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ManifestError(error.strerror or "cannot be read", file) from None
    warnings: list[str] = []
    objects = read_manifests(data, file, warnings, max_bytes=MAX_BYTES)
    if not objects:
        raise ManifestError("there are no objects in it", file)
    scenario = build_scenario(objects)
    distinct = list(dict.fromkeys(warnings))
    for warning in distinct[:MAX_WARNINGS]:
        print(f"warning: {_printable(warning)}", file=sys.stderr)
    if len(distinct) > MAX_WARNINGS:
        print(f"warning: and {len(distinct) - MAX_WARNINGS} more", file=sys.stderr)
    return scenario


def _record(workload: Workload, decision: Decision) -> dict[str, Any]:
    record: dict[str, Any] = {
        "name": workload.name,
        "node": decision.node,
        "feasible": decision.feasible,
        "scores": decision.scores,
        "best": decision.best,
        "message": decision.message,
        "nominated": decision.nominated,
        "victims": sorted(victim.name for victim in decision.victims),
    }
    if workload.namespace != "default":
        record["namespace"] = workload.namespace
    if decision.explanation:
        record["explanation"] = decision.explanation
    return record


def _table(scenario: Scenario, seed: int, explain: bool) -> Iterator[str]:
    rows = {
        workload.key: (_cells(workload, decision), list(_notes(decision, explain)))
        for workload, decision in simulate(scenario, seed=seed, explain=True)
    }
    if not rows:
        yield "No pod is pending."
        return
    table = [(("POD", "STATUS", "NODE", "FEASIBLE"), []), *rows.values()]
    widths = [max(len(cells[column]) for cells, _ in table) for column in range(4)]
    for cells, notes in table:
        yield "   ".join(map(str.ljust, cells, widths)).rstrip()
        yield from (f"    {note}" for note in notes)


def _cells(workload: Workload, decision: Decision) -> tuple[str, ...]:
    status = "Placed" if decision.node else "Preempts" if decision.nominated else "Waits"
    facts = decision.explanation
    feasible = f"{facts['feasible']}/{facts['nodes']}" if facts else "-"
    return _short_name(workload), status, decision.node or decision.nominated or "-", feasible


def _notes(decision: Decision, explain: bool) -> Iterator[str]:
    if decision.message:
        yield decision.message
    if decision.victims:
        beyond = (
            f" ({decision.budget_violations} beyond a disruption budget)"
            if decision.budget_violations
            else ""
        )
        yield f"evicts {', '.join(map(_short_name, decision.victims))}{beyond}"
    yield from (f"warning: {warning}" for warning in decision.warnings)
    if not (facts := decision.explanation):
        return
    yield from (f"try: {suggestion['text']}" for suggestion in facts["suggestions"])
    if explain:
        for leader in facts["leaders"] if facts["feasible"] > 1 else ():
            scores = ", ".join(f"{plugin} {points}" for plugin, points in leader["scores"].items())
            yield f"{leader['node']} scores {leader['total']}: {scores}"
        for rejected in facts["rejected"]:
            for objection in rejected["objections"]:
                yield ": ".join(filter(None, (rejected["node"], objection["reason"], objection["detail"])))


def _short_name(workload: Workload) -> str:
    return workload.key.removeprefix("default/")


def _printable(text: str) -> str:
    """Messages quote the file, which must not get to steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
