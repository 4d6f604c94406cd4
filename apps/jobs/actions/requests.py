"""What people ask of jobs, beyond changing their settings."""

from django.utils import timezone
from pydantic import TypeAdapter, ValidationError

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.common.errors import Conflict, Invalid, TooLarge
from apps.jobs.actions import changes
from apps.jobs.models import Job, Task, Variables
from apps.jobs.policies import FAILURE, SUCCESS, SUSPENDED
from apps.kinds.writing import changing
from apps.sandboxes.actions import blobs, uploads
from apps.sandboxes.models import Blob
from cubespec.fields import Env
from cubespec.jobs import MAX_VARIABLE_BYTES, MAX_VARIABLE_NAMES, MAX_VARIABLE_ROWS
from cubespec.quantity import format_bytes
from cubespec.requests import MAX_PROGRAM_BYTES

_ROW: TypeAdapter[dict[str, str]] = TypeAdapter(Env)


def uploaded_variables(actor: Actor, project: Project, digest: str) -> Variables:
    actor.require(project, Role.MEMBER)
    if not (blob := Blob.objects.filter(pk=uploads.find(project, digest) or "").first()):
        raise Invalid({"variables_upload": f"project {project} has no such upload"})
    if blob.size > MAX_VARIABLE_BYTES:
        raise TooLarge({"variables_upload": f"may hold at most {format_bytes(MAX_VARIABLE_BYTES)}"})
    with blobs.failures_explained("give it back"), blobs.open_stored(blob) as file:
        text = b"".join(iter(lambda: file.read(1 << 20), b""))
    if text.count(b"\n") > MAX_VARIABLE_ROWS:
        raise TooLarge({"variables_upload": f"may hold at most {MAX_VARIABLE_ROWS:,} lines"})
    return [_row(line, f"variables_upload.{index}") for index, line in enumerate(text.rstrip().split(b"\n"))]


def _row(line: bytes, field: str) -> dict[str, str]:
    """Each is read by itself, so that no fault makes a list of problems as long as the file."""
    if len(line) > 2 * MAX_PROGRAM_BYTES:
        raise TooLarge({field: f"may hold at most {MAX_PROGRAM_BYTES} bytes"})
    try:
        row = _ROW.validate_json(line)
    except ValidationError as error:
        raise Invalid({field: error.errors()[0]["msg"].removeprefix("Value error, ")}) from None
    if len(row) > MAX_VARIABLE_NAMES:
        raise TooLarge({field: f"may hold at most {MAX_VARIABLE_NAMES} variables"})
    return row


def retry_job(actor: Actor, job: Job) -> Job:
    """Run the indexes that have not succeeded again, with all of their retries, from the newest template."""
    with changing(actor, job, "retry") as job, changes.writing(job):
        if job.condition(SUCCESS):
            raise Conflict(f"Job {job} has succeeded, so there is nothing to retry.")
        if job.condition(FAILURE) and not job.finished_at:
            raise Conflict(f"Job {job} is still stopping its tasks. Try again when it has failed.")
        if not (job.finished_at or job.failed_indexes):
            raise Conflict(f"Job {job} is {job.state}, and none of its indexes has failed for good.")
        again = job.tasks.filter(state__in=(Task.State.FAILED, Task.State.STOPPED))
        again.update(state=Task.State.WAITING, failures=0, retry_at=None)
        job.conditions = [it for it in job.conditions if it["type"] == SUSPENDED]
        job.failed, job.failed_indexes, job.failures_in_a_row = 0, "", 0
        job.start_time = None if job.finished_at else job.start_time
        job.finished_at = job.retry_at = job.template_version = None
        job.state, job.message, job.due_at = Job.State.WAITING, "", timezone.now()
        changes.wake()
    return job
