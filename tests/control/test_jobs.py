"""Jobs, where they differ from Kubernetes' or go beyond them. test_job_conformance.py has the rest."""

import json
from datetime import timedelta

import httpx
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.jobs.actions import controller
from apps.jobs.models import Job, Task
from apps.sandboxes.actions.deadlines import prune_sandboxes
from apps.sandboxes.models import Sandbox
from cubespec.export import as_manifest
from tests.support.fakes import (
    delete,
    fake_node,
    fresh,
    let_pass,
    priority_class,
    set_quota,
    submit,
    vacate,
)
from tests.support.jobs import attempts, come_to_rest, exit_with, new_job, skip_backoff
from tests.support.manifests import apply, manifest, pod_spec, refusal


@pytest.fixture
def rest(schedule):
    fake_node("n1", cpu=4)
    return lambda: come_to_rest(schedule)


@pytest.fixture
def job(api):
    return lambda *names: tuple(map(api.get("/api/v1/jobs/j/").json().get, names))


def finish_all(rest):
    while running := attempts("j", "Running"):
        for sandbox in running.values():
            exit_with(sandbox, 0)
        rest()


def job_manifest(container=None, **spec):
    template = {"spec": pod_spec({"command": ["work"], **(container or {})}, restartPolicy="Never")}
    return manifest("Job", "j", {"template": template, **spec})


def test_a_huge_job_has_rows_only_for_what_runs_and_costs_no_query_more(api, rest, job):
    def queries_for(name, count):
        with CaptureQueriesContext(connection) as queries:
            new_job(api, name, completions=count, parallelism=count, suspend=name != "j")
        return len(queries)

    queries_for("first", 1)
    assert queries_for("j", 100_000) == queries_for("small", 10)
    rest()
    assert Task.objects.count() == Sandbox.objects.count() == 104
    assert job("running", "state") == (4, "Running")
    assert job("message")[0].startswith("100 wait for a node. 0/1 nodes are available")


def test_jobs_at_rest_cost_the_sweep_the_same_few_queries(api, rest, django_assert_max_num_queries):
    set_quota(cpu=2)
    for number in range(6):
        new_job(api, f"j{number}", completions=5, parallelism=2)
    rest()
    with django_assert_max_num_queries(8):
        controller.sweep()


def test_tasks_are_told_their_index_and_their_variables(api, rest):
    new_job(
        api,
        completions=2,
        parallelism=2,
        variables=[{"A": "x"}, {"A": "y"}],
        sandbox={"env": {"A": "0", "B": "1"}},
    )
    rest()
    second = attempts("j")[1]
    assert second.env.items() >= {"A": "y", "B": "1", "JOB_COMPLETION_INDEX": "1", "JOB_NAME": "j"}.items()
    assert (second.host_name, second.labels["job-name"]) == ("j-1", "j")
    assert api.get("/api/v1/jobs/j/").json()["variables"] is None
    exported = as_manifest("jobs", api.get("/api/v1/jobs/j/?variables=true").json())
    assert exported["spec"]["variables"] == [{"A": "x"}, {"A": "y"}]
    assert apply(api, exported) == ["unchanged"]


def test_variables_beyond_a_request_come_as_an_upload(server, api, rest):
    rows = [{"TEXT": f"{index}" * 1000} for index in range(1500)]
    headers = {"Authorization": api.defaults["HTTP_AUTHORIZATION"]}
    digest = httpx.put(
        f"http://{server}/api/v1/uploads/",
        content="\n".join(map(json.dumps, rows)),
        headers=headers,
        trust_env=False,
    ).json()["digest"]
    assert "1499 indexes" in new_job(api, completions=1499, variables_upload=digest, status=400)["message"]
    new_job(api, completions=1500, variables_upload=digest)
    Job.objects.update(next_index=1234)
    rest()
    assert attempts("j")[1234].env["TEXT"] == rows[1234]["TEXT"]


def test_a_row_that_no_task_could_take_is_refused_at_once(api):
    answer = new_job(api, completions=2, variables=[{"A": ""}, {"A": "x" * 130_000}], status=413)
    assert list(answer["fields"]) == ["variables.1"]


@pytest.mark.parametrize("on_eviction", ["Pause", "Terminate"])
def test_being_preempted_is_no_failure(api, rest, job, on_eviction):
    priority_class("high", 10)
    new_job(api, completions=4, parallelism=4, backoff_limit=0, sandbox={"on_eviction": on_eviction})
    rest()
    first = {it.pk for it in attempts("j").values()}
    urgent = submit(cpu=4, priority_class="high")
    rest()
    assert job("state", "failed", "running") == ("Waiting", 0, 0)
    delete(urgent)
    rest()
    assert ({it.pk for it in attempts("j", "Running").values()} == first) == (on_eviction == "Pause")
    finish_all(rest)
    assert job("state", "succeeded", "failed") == ("Complete", 4, 0)


def test_it_waits_for_its_quota_and_goes_on_when_there_is_room(api, rest, job):
    set_quota(cpu=2)
    other = submit(cpu=1)
    new_job(api, completions=5, parallelism=4)
    rest()
    assert job("running", "failed") == (1, 0)
    assert "waits for its quota" in job("message")[0]
    delete(other)
    rest()
    assert job("running") == (2,)
    set_quota(cpu=3)
    rest()
    assert job("running") == (3,)
    finish_all(rest)
    assert job("state", "message") == ("Complete", "Enough of its tasks succeeded.")


def test_a_suspension_pauses_its_tasks_and_stops_its_deadline(api, rest, job):
    new_job(api, completions=9, parallelism=6, active_deadline_seconds=100)
    rest()
    running = attempts("j", "Running")
    api.patch("/api/v1/jobs/j/", {"suspend": True})
    Job.objects.update(start_time=timezone.now() - timedelta(hours=1))
    rest()
    assert attempts("j") == attempts("j", "Paused") == running
    assert {it.expires_at for it in attempts("j").values()} == {None}
    assert job("state", "active") == ("Suspended", 0)
    api.patch("/api/v1/jobs/j/", {"suspend": False})
    rest()
    assert (attempts("j", "Running"), sorted(attempts("j", "Pending"))) == (running, [4, 5])
    assert job("state", "failed") == ("Running", 0)


def test_a_lower_parallelism_pauses_the_surplus_which_goes_on_first(api, rest):
    new_job(api, completions=9, parallelism=4)
    rest()
    before = attempts("j")
    api.patch("/api/v1/jobs/j/", {"parallelism": 2})
    rest()
    assert sorted(attempts("j", "Paused")) == [2, 3]
    exit_with(before[0], 0)
    rest()
    assert attempts("j", "Running") == {1: before[1], 2: before[2]}


def test_a_failure_is_retried_only_after_its_back_off(api, rest, job):
    new_job(api, completions=3, backoff_limit_per_index=1)
    rest()
    exit_with(attempts("j")[0], 3)
    rest()
    assert list(attempts("j")) == [1]
    assert 9 < (Task.objects.get(index=0).retry_at - timezone.now()).total_seconds() + 5 <= 15
    finish_all(rest)
    assert job("state")[0] == "Waiting"
    assert "tries again" in job("message")[0]
    skip_backoff()
    rest()
    assert list(attempts("j")) == [0]


def test_a_retry_runs_only_the_failed_indexes_which_are_grouped_by_cause(api, rest, job):
    new_job(api, completions=4, parallelism=4, backoff_limit_per_index=0)
    rest()
    assert api.post("/api/v1/jobs/j/retry/").status_code == 409
    first = attempts("j")
    for index, code in enumerate((0, 3, 7, 3)):
        exit_with(first[index], code)
    rest()
    assert job("state", "failed_indexes") == ("Failed", "1-3")
    causes = api.get("/api/v1/jobs/j/failures/").json()["results"]
    assert [(it["cause"], it["indexes"], it["sandbox"]) for it in causes] == [
        ("Exit code 3", "1,3", first[1].pk),
        ("Exit code 7", "2", first[2].pk),
    ]
    assert api.post("/api/v1/jobs/j/retry/").json()["state"] == "Waiting"
    rest()
    assert sorted(attempts("j")) == [1, 2, 3]
    finish_all(rest)
    assert job("state", "completed_indexes", "failed_indexes", "succeeded") == ("Complete", "0-3", "", 4)
    assert api.get("/api/v1/jobs/j/failures/").json()["results"] == []


def test_a_task_that_outlasts_its_lifetime_fails_and_stays(api, rest, job):
    new_job(api, backoff_limit=0, sandbox={"lifetime": 60})
    rest()
    let_pass(task := attempts("j")[0], "expires_at")
    rest()
    Sandbox.objects.update(ended_at=timezone.now() - timedelta(days=100))
    prune_sandboxes()
    assert (fresh(task).state, fresh(task).reason, fresh(task).expires_at) == (
        "Failed",
        "DeadlineExceeded",
        None,
    )
    assert job("state") == ("Failed",)


def test_the_estimate_is_the_work_that_is_left_over_those_that_run(api, rest, job):
    new_job(api, completions=41, parallelism=4)
    rest()
    Sandbox.objects.filter(pk=(first := attempts("j")[0]).pk).update(
        started_at=timezone.now() - timedelta(minutes=10)
    )
    exit_with(first, 0)
    rest()
    assert 99 < (Job.objects.get().estimated_end - timezone.now()) / timedelta(minutes=1) < 101
    assert api.get("/api/v1/jobs/j/").json()["estimated_end"]
    Job.objects.update(estimated_end=timezone.now())
    assert api.get("/api/v1/jobs/j/").json()["estimated_end"] is None


def test_its_time_to_live_deletes_it_with_its_sandboxes(api, rest):
    new_job(api, ttl_seconds_after_finished=60)
    rest()
    finish_all(rest)
    assert Job.objects.get().due_at == Job.objects.get().finished_at + timedelta(seconds=60)
    Job.objects.update(finished_at=timezone.now() - timedelta(seconds=61), due_at=timezone.now())
    rest()
    assert (Job.objects.count(), Sandbox.objects.get().state) == (0, "Deleted")


def test_a_new_job_of_the_same_name_is_not_mistaken_for_one_being_deleted(api, rest, job, monkeypatch):
    monkeypatch.setattr("apps.jobs.actions.deleting.BATCH", 2)
    new_job(api, completions=7, parallelism=7)
    rest()
    assert api.delete("/api/v1/jobs/j/").status_code == 204
    new_job(api, completions=3, parallelism=3)
    rest()
    assert job("running", "failed") == (3, 0)
    assert (Job.objects.count(), Sandbox.objects.exclude(state="Deleted").count()) == (1, 3)


def test_a_task_that_is_deleted_by_hand_counts_as_a_failure(api, rest, job):
    new_job(api)
    rest()
    vacate(delete(attempts("j")[0]))
    rest()
    assert job("failed", "active") == (1, 0)


def test_a_wait_for_a_change_ends_with_it_or_at_its_timeout(api, rest, job):
    made = new_job(api)
    assert (
        api.get(f"/api/v1/jobs/j/?after_version={made['version']}&timeout=0.01").json()["version"]
        == made["version"]
    )
    rest()
    assert (
        api.get(f"/api/v1/jobs/j/?after_version={made['version']}&timeout=600").json()["state"] == "Running"
    )


def test_a_manifest_may_use_the_index_and_annotations(api, rest):
    document = job_manifest(
        {"args": ["--shard=$(JOB_COMPLETION_INDEX)"]}, completions=2, completionMode="Indexed"
    )
    document["metadata"]["annotations"] = {"cubeweb/outputs": "/out, /tmp/a.txt", "cubeweb/gang": "true"}
    assert apply(api, document) + apply(api, document) == ["created", "unchanged"]
    rest()
    task = attempts("j")[0]
    assert (task.outputs, task.request["expand_command"], task.private_network) == (
        ["/out", "/tmp/a.txt"],
        True,
        "job-j",
    )
    assert apply(api, as_manifest("jobs", api.get("/api/v1/jobs/j/").json())) == ["unchanged"]


def test_a_manifest_ends_a_suspension_only_if_it_made_it(api, job):
    apply(api, job_manifest(suspend=True))
    apply(api, job_manifest())
    assert job("suspend") == (False,)
    api.patch("/api/v1/jobs/j/", {"suspend": True})
    assert (apply(api, job_manifest()), job("suspend")) == (["unchanged"], (True,))
    assert "cannot change" in refusal(api, job_manifest({"command": ["other"]}))


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"template": {"spec": pod_spec()}}, "Never or OnFailure"),
        ({"backoffLimitPerIndex": 1}, "backoffLimitPerIndex only with the completionMode Indexed"),
        ({"completionMode": "Indexed", "parallelism": 2}, "needs completions"),
        ({"podFailurePolicy": {"rules": [{"action": "Ignore"}]}}, "onExitCodes"),
        (
            {"completionMode": "Indexed", "successPolicy": {"rules": [{"succeededIndexes": "3-1"}]}},
            "must rise",
        ),
        (
            {"completionMode": "Indexed", "successPolicy": {"rules": [{"succeededCount": 2}]}},
            "more than the 1",
        ),
        ({"completions": 2_000_000}, "1000000"),
        ({"paralelism": 2}, "parallelism"),
        ({"managedBy": "kueue.x-k8s.io/multikueue"}, "runs every job itself"),
    ],
)
def test_a_wrong_manifest_names_its_fault(api, spec, problem):
    assert problem in refusal(api, job_manifest(**spec))


def test_a_task_that_had_succeeded_before_its_time_ran_out_has_succeeded(api, rest, job):
    new_job(api, backoff_limit=0, sandbox={"lifetime": 60})
    rest()
    let_pass(task := attempts("j")[0], "expires_at")
    exit_with(task, 0, is_unasked=True)
    rest()
    assert job("state", "failed") == ("Complete", 0)
