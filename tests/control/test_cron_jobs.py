from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from apps.jobs.actions import schedules
from apps.jobs.models import CronJob, Job
from cubespec.export import as_manifest
from cubespec.schedules import Schedule
from tests.support.fakes import fake_node
from tests.support.jobs import attempts, come_to_rest, exit_with
from tests.support.manifests import apply, manifest, pod_spec, refusal

START = datetime(2031, 3, 29, 12, 0, 30, tzinfo=UTC)


def cron_job(schedule="*/10 * * * *", **spec):
    job = {
        "spec": {
            "backoffLimit": 0,
            "template": {"spec": pod_spec({"command": ["work"]}, restartPolicy="Never")},
        }
    }
    return manifest("CronJob", "c", {"schedule": schedule, "jobTemplate": job, **spec})


@pytest.fixture
def at(schedule, django_capture_on_commit_callbacks):
    """Sets the clock to so many minutes after the start. Returns the minutes that its jobs were made for."""
    fake_node("n1")
    with mock.patch("django.utils.timezone.now", return_value=START) as now:

        def advance(minutes):
            now.return_value = START + timedelta(minutes=minutes)
            for _ in range(2):
                with django_capture_on_commit_callbacks(execute=True):
                    schedules.sweep()
                    come_to_rest(schedule)
            names = Job.objects.filter(deleted=False).order_by("pk").values_list("name", flat=True)
            return [int(it.removeprefix("c-")) - int(START.timestamp()) // 60 for it in names]

        yield advance


def end_newest(code=0):
    exit_with(attempts(Job.objects.order_by("pk").last().name)[0], code)


def test_each_time_gets_one_job_and_of_missed_times_only_the_newest(api, at):
    apply(api, cron_job())
    assert [at(it) for it in (9, 10, 11, 45)] == [[], [10], [10], [10, 40]]
    made = as_manifest("cron-jobs", api.get("/api/v1/cron-jobs/c/").json())
    assert (len(made["status"]["active"]), made["status"]["lastScheduleTime"]) == (2, "2031-03-29T12:40:00Z")
    assert apply(api, made) == ["unchanged"]
    api.delete("/api/v1/cron-jobs/c/")
    assert at(60) == []


def test_forbid_waits_for_the_last_job(api, at):
    apply(api, cron_job(concurrencyPolicy="Forbid"))
    assert (at(10), at(21)) == ([10], [10])
    assert "waits for Job/c-" in CronJob.objects.get().message
    end_newest()
    assert at(22) == [10, 20]


def test_replace_deletes_the_last_job(api, at):
    apply(api, cron_job(concurrencyPolicy="Replace"))
    assert (at(10), at(20)) == ([10], [20])


def test_a_run_that_is_too_late_is_left_out(api, at):
    apply(api, cron_job(startingDeadlineSeconds=120))
    assert (at(13), at(21)) == ([], [20])


def test_a_suspended_one_makes_up_its_last_time_when_it_resumes(api, at):
    apply(api, cron_job(suspend=True))
    assert at(25) == []
    api.patch("/api/v1/cron-jobs/c/", {"suspend": False})
    assert at(26) == [20]


def test_its_history_keeps_the_newest_of_each_outcome(api, at):
    apply(api, cron_job(successfulJobsHistoryLimit=2))
    for minutes, code in zip(range(10, 60, 10), (0, 1, 0, 1, 0), strict=True):
        at(minutes)
        end_newest(code)
    assert at(51) == [30, 40, 50]
    assert CronJob.objects.get().last_successful_time == START + timedelta(minutes=51)


def test_a_zone_follows_its_summer_time(api, at):
    apply(api, cron_job("0 9 * * *", timeZone="Europe/Berlin"))  # The clocks go forward that night.
    assert CronJob.objects.get().next_schedule_time == datetime(2031, 3, 30, 7, tzinfo=UTC)
    assert (at(19 * 60 - 1), at(19 * 60)) == ([], [19 * 60])


def test_a_trigger_makes_a_job_at_once(api):
    apply(api, cron_job("@yearly"))
    assert api.post("/api/v1/cron-jobs/c/trigger/").json()["cron_job"] == "c"
    assert len(api.get("/api/v1/cron-jobs/c/").json()["active"]) == 1


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"schedule": "61 * * * *"}, "bad minute"),
        ({"schedule": "* * * * * *"}, "minute, hour, day, month and weekday"),
        ({"schedule": "CRON_TZ=UTC 0 * * * *"}, "time zone"),
        ({"schedule": "@every 1s"}, "a minute"),
        ({"timeZone": "Europe/Berlim"}, "did you mean Europe/Berlin"),
    ],
)
def test_a_wrong_schedule_names_its_fault(api, spec, problem):
    assert problem in refusal(api, cron_job(**spec))


def test_in_the_hour_that_repeats_the_next_time_is_not_one_that_has_passed():
    now = datetime(2031, 10, 26, 1, 10, tzinfo=UTC)
    assert Schedule("30 2 * * *", "Europe/Berlin", now).after(now) == datetime(
        2031, 10, 27, 1, 30, tzinfo=UTC
    )
