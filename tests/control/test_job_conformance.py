"""Our job controller against the recorded answers of kube-controller-manager, after every step."""

import json
from datetime import timedelta

import pytest
from django.db.models import F

from apps.jobs import policies
from apps.jobs.models import Job
from cubespec.export import as_manifest
from tests.support import job_scenarios
from tests.support.fakes import fake_node, let_pass, report
from tests.support.jobs import attempts, come_to_rest, exit_with
from tests.support.manifests import apply

_, *SCENARIOS = map(json.loads, job_scenarios.ANSWERS.read_text().splitlines())


def take(api, step, spec, restart_policy):
    active = attempts("j")
    in_order = sorted(active, key=lambda it: (it if "completionMode" in spec else 0, -active[it].restarts))
    sandbox = active[in_order[step["task"]]] if "task" in step else None
    if "change" in step:
        spec |= step["change"]
        assert apply(api, job_scenarios.manifest("j", spec, restart_policy)) == ["configured"]
        Job.objects.update(start_time=F("start_time") - timedelta(seconds=5))
    elif "restart" in step:
        let_pass(exit_with(sandbox, step["restart"]), "deadline")
    elif "disrupt" in step:
        report(sandbox, "lost", reason="NodeShutdown", exit_code=step["disrupt"])
    else:
        exit_with(sandbox, step["exit"])


def answer(api, schedule, spec):
    come_to_rest(schedule)
    status = as_manifest("jobs", api.get("/api/v1/jobs/j/").json())["status"]
    return job_scenarios.compared(status, sorted(attempts("j")) if "completionMode" in spec else [])


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda it: it["seed"])
def test_it_agrees_with_kubernetes(api, schedule, scenario, monkeypatch):
    monkeypatch.setattr(policies, "FIRST_BACKOFF", timedelta())  # The peer's had always passed.
    fake_node("n1", cpu=64)
    spec, restart_policy = dict(scenario["spec"]), scenario["restartPolicy"]
    apply(api, job_scenarios.manifest("j", spec, restart_policy))
    for step, expected in zip([None, *scenario["steps"]], scenario["answers"], strict=True):
        if step:
            take(api, step, spec, restart_policy)
        assert answer(api, schedule, spec) == expected, step


def test_the_scenarios_reach_every_outcome():
    outcomes = {it["answers"][-1]["conditions"][-1] for it in SCENARIOS}
    failures = "BackoffLimitExceeded DeadlineExceeded FailedIndexes MaxFailedIndexesExceeded PodFailurePolicy"
    successes = {"Complete=True CompletionsReached", "Complete=True SuccessPolicy"}
    assert outcomes == {f"Failed=True {it}" for it in failures.split()} | successes
    assert len(SCENARIOS) >= 100
