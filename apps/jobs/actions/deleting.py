"""Deletes a job at once for those who look, and its sandboxes a batch at a time."""

from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.jobs.actions import changes
from apps.jobs.models import CronJob, Job, Task
from apps.sandboxes.actions import changes as sandbox_changes
from apps.sandboxes.states import State
from cubespec.reasons import Reason

BATCH = 100


def delete(actor: Actor, job: Job) -> None:
    """For a locked job. Its sandboxes are left to the sweep, so that a caller can delete several."""
    audit(actor, "delete", job)
    if job.cron_job_id and not job.finished_at:  # Its next run may have been waiting for this one.
        rows = CronJob.objects.select_for_update(skip_locked=True).filter(pk=job.cron_job_id)
        CronJob.objects.filter(pk__in=list(rows.values_list("pk", flat=True))).update(due_at=timezone.now())
    with changes.writing(job):
        job.deleted, job.due_at = True, timezone.now()
    if not job.sandboxes.exists():
        job.delete()
    changes.wake()


def remove_some(job: Job) -> None:
    """Those that hold room go first."""
    links = Job.sandboxes.through.objects.filter(job=job)
    active = job.tasks.filter(state=Task.State.ACTIVE, sandbox__in=links.values("sandbox"))
    ids = list(active.values_list("sandbox", flat=True)[: None if job.gang else BATCH])
    ids += links.exclude(sandbox__in=ids).values_list("sandbox", flat=True)[: max(0, BATCH - len(ids))]
    for sandbox in sandbox_changes.lock_with_nodes(ids):
        if sandbox.state != State.DELETED:
            sandbox_changes.remove(sandbox, Reason.OWNER_DELETED, f"{job.owner} was deleted.", graceful=True)
    links.filter(sandbox__in=ids).delete()
    if len(ids) < BATCH:
        job.delete()
    changes.wake()
