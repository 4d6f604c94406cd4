"""Jobs and cron jobs."""

from typing import Any, ClassVar

from django.db.models import Count, Q
from django.http import HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.console.base import Context, Deletion, FormView, Page
from apps.console.forms.base import Form
from apps.console.forms.fields import Number
from apps.console.forms.jobs import CronJobForm, JobForm
from apps.console.job_grid import grid_of
from apps.console.listing import ListPage
from apps.console.pages.apply import EditManifest
from apps.console.timeline import timeline_of
from apps.jobs.actions import requests, schedules
from apps.jobs.failures import failures_of
from apps.jobs.models import CronJob, Job
from apps.jobs.serializers import CronJobSerializer, JobSerializer
from apps.kinds import writing
from apps.kinds.binding import binding_of
from cubespec import export
from cubespec.jobs import JobChange, NewCronJob, NewJob

ROWS_OF_THE_TIMELINE = 40


class Jobs(ListPage):
    template, section, kinds = "console/jobs.html", "jobs", ("job",)

    def context(self) -> Context:
        jobs = self.searched(Job).select_related("cron_job").defer("completed_indexes").order_by("-pk")
        jobs = jobs.filter(cron_job__name=name) if (name := self.asked("cron_job")) else jobs
        return super().context() | {"page": self.sliced(jobs)}


class JobPage(Page):
    model, template, section, kinds = Job, "console/job.html", "jobs", ("job", "sandbox")

    def context(self) -> Context:
        job: Job = self.row
        # Those that have not begun would crowd out the others.
        newest = job.sandboxes.filter(generation__gt=0).order_by("-created_at", "-pk")
        return {
            "job": job,
            "grid": grid_of(job),
            "timeline": timeline_of(list(newest.select_related("project")[:ROWS_OF_THE_TIMELINE])),
            "failures": failures_of(job),
            "manifest": export.without_status("jobs", dict(JobSerializer(job).data)),
            "may_change": job.project_id in self.actor.writable,
        }


class Create(FormView):
    form_class, section, title, button = JobForm, "jobs", _("New job"), _("Run")
    done = _("The job is accepted.")

    def make_form(self, data: Any = None) -> Form:
        form = super().make_form(data)
        form.files = self.request.FILES
        return form

    def perform(self, form: Form) -> HttpResponse:
        job = writing.create(self.actor, Job, binding_of(Job).requested(self.actor, form.as_request(NewJob)))
        return self.finish(reverse("job", args=[job.pk]))


class Action(FormView):
    model: ClassVar[Any] = Job
    section, role = "jobs", Role.MEMBER


class Suspend(Action):
    title, button, done = _("Suspend %(name)s?"), _("Suspend"), _("%(name)s is suspended.")
    suspends = True

    def perform(self, form: Form) -> None:
        writing.update(self.actor, self.model, self.row.pk, {"suspend": self.suspends})


class Resume(Suspend):
    title, button, done, suspends = _("Resume %(name)s?"), _("Resume"), _("%(name)s goes on."), False


class ScaleForm(Form):
    parallelism = Number(
        _("Tasks at once"), _("With fewer, the surplus is paused, and goes on later."), required=True
    )


class Scale(Action):
    form_class, title = ScaleForm, _("Scale %(name)s")

    def initial(self) -> Context:
        return {"parallelism": self.row.parallelism}

    def perform(self, form: Form) -> None:
        writing.update(self.actor, Job, self.row.pk, {"parallelism": form.as_request(JobChange).parallelism})


class Retry(Action):
    title, button, done = _("Retry %(name)s?"), _("Retry"), _("%(name)s goes on.")
    intro = _("The indexes that have not succeeded run again, from the newest version of its template.")

    def perform(self, form: Form) -> None:
        requests.retry_job(self.actor, self.row)


class Delete(Action, Deletion):
    title, intro = _("Delete the job %(name)s?"), _("Its tasks are deleted too, with their logs and outputs.")
    leads_to = "jobs"


class CronJobs(ListPage):
    template, section, kinds = "console/cron_jobs.html", "cron-jobs", ("cronjob", "job")

    def context(self) -> Context:
        unfinished = Count("jobs", filter=Q(jobs__deleted=False, jobs__finished_at=None))
        rows = self.searched(CronJob).annotate(unfinished=unfinished).order_by("name", "pk")
        return super().context() | {"page": self.sliced(rows)}


class CreateCronJob(FormView):
    form_class, section, title, button = CronJobForm, "cron-jobs", _("New cron job"), _("Create")

    def perform(self, form: Form) -> HttpResponse:
        writing.create(
            self.actor, CronJob, binding_of(CronJob).requested(self.actor, form.as_request(NewCronJob))
        )
        return self.finish(reverse(self.section))


class CronJobAction(Action):
    model, section = CronJob, "cron-jobs"


class SuspendCronJob(CronJobAction, Suspend):
    pass


class ResumeCronJob(CronJobAction, Resume):
    pass


class Trigger(CronJobAction):
    title, button, done = _("Run %(name)s now?"), _("Run"), _("The job is accepted.")

    def perform(self, form: Form) -> HttpResponse:
        return self.finish(reverse("job", args=[schedules.trigger(self.actor, self.row).pk]))


class EditCronJob(EditManifest):
    model, section = CronJob, "cron-jobs"

    def manifest(self) -> dict[str, Any]:
        return export.without_status(self.section, dict(CronJobSerializer(self.row).data))

    def page_url(self) -> str:
        return reverse(self.section)


class DeleteCronJob(CronJobAction, Deletion):
    title, intro = (
        _("Delete the cron job %(name)s?"),
        _("Its jobs are deleted too, with their logs and outputs."),
    )


ACTIONS: dict[str, dict[str, type[FormView]]] = {
    "job": {"suspend": Suspend, "resume": Resume, "scale": Scale, "retry": Retry, "delete": Delete},
    "cron-job": {
        "suspend": SuspendCronJob,
        "resume": ResumeCronJob,
        "trigger": Trigger,
        "edit": EditCronJob,
        "delete": DeleteCronJob,
    },
}
urls = [
    path("jobs/", Jobs.as_view(), name="jobs"),
    path("jobs/new/", Create.as_view(), name="job-new"),
    path("jobs/<int:pk>/", JobPage.as_view(), name="job"),
    path("cron-jobs/", CronJobs.as_view(), name="cron-jobs"),
    path("cron-jobs/new/", CreateCronJob.as_view(), name="cron-job-new"),
    *(
        path(f"{kind}s/<int:pk>/{verb}/", view.as_view(), name=f"{kind}-{verb}")
        for kind, views in ACTIONS.items()
        for verb, view in views.items()
    ),
]
