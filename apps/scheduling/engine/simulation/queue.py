"""Works off a scenario's queue."""

from collections.abc import Iterator
from random import Random

from apps.scheduling.engine.decision import Decision, Outcome
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.scheduler import decide
from apps.scheduling.engine.simulation.scenario import Scenario
from apps.scheduling.engine.whatif import settle


def simulate(
    scenario: Scenario, *, seed: int = 0, explain: bool = False
) -> Iterator[tuple[Workload, Decision]]:
    """A decision for each pending workload, each carried out before the next is made.

    One that had to wait is tried again after others have moved, as in a live cluster. If it then
    finds a node it appears a second time, and the later decision stands.
    """
    rng = Random(seed)
    queue, first_round = scenario.pending, True
    while queue:
        waiting: list[Workload] = []
        changed_since_a_try = False
        for workload in queue:
            if withheld := _withheld(scenario, workload):
                yield workload, Decision(Outcome.UNSCHEDULABLE, message=withheld)
                continue
            profile = scenario.profiles[workload.scheduler_name]
            decision = decide(scenario.cluster, workload, profile, rng=rng, explain=explain)
            settle(scenario.cluster, workload, decision)
            if decision.node or decision.nominated:
                changed_since_a_try = bool(waiting)
            else:
                waiting.append(workload)
            if first_round or decision.node or decision.nominated:
                yield workload, decision
        queue, first_round = waiting if changed_since_a_try else [], False


def _withheld(scenario: Scenario, workload: Workload) -> str | None:
    if gates := scenario.gates.get(workload.key):
        return f"Scheduling is blocked by the scheduling gate(s) {', '.join(gates)}."
    if workload.scheduler_name not in scenario.profiles:
        return (
            f"Waiting for the outside scheduler {workload.scheduler_name}, "
            f"which is none of the profiles {', '.join(scenario.profiles)}."
        )
    return None
