"""The forms of jobs and cron jobs. Kubernetes' further settings are for manifests."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from apps.common.errors import Refusal
from apps.console.forms.fields import Choice, Command, Duration, Number, Switch, Text
from apps.console.forms.replicas import REPLICA_SECTIONS
from apps.console.forms.sandbox import REQUESTS, Workload, outputs_field
from apps.console.server_texts import translated
from cubespec.jobs import MAX_VARIABLE_BYTES, batch_settings
from cubespec.manifests import ManifestError
from cubespec.task_files import read_tasks

OF_THE_JOB = ("gang", "active_deadline_seconds", "ttl_seconds_after_finished")
OF_THE_SCHEDULE = ("schedule", "time_zone", "concurrency_policy")
BASICS = f"template command completions parallelism retries outputs {REQUESTS} priority_class labels"
SECTIONS = {
    _("Time limits and gangs"): f"lifetime checkpoint_every {' '.join(OF_THE_JOB)}",
    **REPLICA_SECTIONS,
}


class TaskFile(forms.FileField):
    def clean(self, data: Any, initial: Any = None) -> Any:
        if not (file := super().clean(data, initial)):
            return None
        if file.size > MAX_VARIABLE_BYTES:
            raise forms.ValidationError(_("It is too large."))
        try:
            return read_tasks(file.read(), file.name)
        except ManifestError as error:
            raise forms.ValidationError(translated(str(error))) from None


class JobForm(Workload):
    name = Text(_("Name"), required=True)
    command = Command(
        _("Command"), _("What each task runs. Blank for the template's."), example="python3 task.py"
    )
    completions = Number(
        _("Tasks"), _("Each finds its number in JOB_COMPLETION_INDEX."), example="1", min_value=1
    )
    variables = TaskFile(
        label=_("Or a task for each line of a file"),
        help_text=_("CSV or JSON Lines. Its columns become variables."),
        required=False,
    )
    parallelism = Number(_("Tasks at once"), _("Blank for as many as fit."))
    retries = Number(_("Retries of each task"), example="0")
    outputs = outputs_field()
    lifetime = Duration(_("Longest run of a task"), example="1h")
    checkpoint_every = Duration(
        _("Checkpoint every"), _("If its node is lost, it resumes from the last one."), example="5m"
    )
    gang = Switch(_("Its parallel tasks run all together, or not at all"))
    active_deadline_seconds = Duration(_("Deadline of the job"), example="12h")
    ttl_seconds_after_finished = Duration(
        _("Keep after its end"), _("Blank until it is deleted."), example="7d"
    )

    sections = {"": f"name project {BASICS.replace('completions', 'completions variables')}", **SECTIONS}

    def nested(self, values: Any) -> dict[str, Any]:
        sandbox = super().nested(values)
        own = {it: sandbox.pop(it) for it in ("name", "project", "variables", *OF_THE_JOB) if it in sandbox}
        count = len(own.get("variables", ())) or sandbox.get("completions", 1)
        own |= batch_settings(count, sandbox.get("parallelism"), sandbox.get("retries", 0))
        own["completions"] = sandbox.get(
            "completions", count
        )  # So that one that differs from the file is refused.
        for name in ("completions", "parallelism", "retries"):
            sandbox.pop(name, None)
        return own | {"labels": sandbox.get("labels", {}), "sandbox": sandbox}

    def blame(self, refusal: Refusal) -> None:
        paths = {
            path: path.removeprefix("job").lstrip(".").removeprefix("sandbox").lstrip(".")
            for path in refusal.fields
        }
        refusal.fields = {
            paths[path].replace("backoff_limit_per_index", "retries"): it
            for path, it in refusal.fields.items()
        }
        super().blame(refusal)


class CronJobForm(JobForm):
    variables = None  # type: ignore[assignment]
    schedule = Text(
        _("Schedule"), _("Minute, hour, day, month and weekday."), example="30 2 * * 1-5", required=True
    )
    time_zone = Text(_("Time zone"), example="UTC")
    concurrency_policy = Choice(
        _("If its last job still runs"),
        choices=[("", _("Run both")), ("Forbid", _("Wait for it")), ("Replace", _("Replace it"))],
    )

    sections = {"": f"name project {' '.join(OF_THE_SCHEDULE)} {BASICS}", **SECTIONS}

    def nested(self, values: Any) -> dict[str, Any]:
        job = super().nested(values)
        own = {it: job.pop(it) for it in ("name", "project") if it in job}
        return (
            own
            | {it: job["sandbox"].pop(it) for it in OF_THE_SCHEDULE if it in job["sandbox"]}
            | {"job": job}
        )
