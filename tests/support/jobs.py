"""Jobs on fake nodes."""

from django.utils import timezone

from apps.jobs.actions import controller
from apps.jobs.models import Job, Task
from apps.sandboxes.models import Sandbox
from apps.scheduling.gangs import keep_together
from tests.support.fakes import report, start_all, vacate


def come_to_rest(schedule):
    """Act as the controller, the scheduler and the nodes until nothing changes."""
    for _ in range(200):
        before = (
            set(Sandbox.objects.values_list("pk", "version")),
            set(Job.objects.values_list("pk", "version")),
        )
        controller.sweep()
        keep_together()
        schedule()
        start_all()
        for sandbox in Sandbox.objects.filter(state__in=("Pausing", "Terminating")):
            vacate(sandbox)
        if before == (
            set(Sandbox.objects.values_list("pk", "version")),
            set(Job.objects.values_list("pk", "version")),
        ):
            return
    raise AssertionError("it never comes to rest")


def attempts(job, *states):
    """The sandbox of each active index."""
    tasks = Task.objects.filter(job__name=job, job__deleted=False, state="Active").select_related("sandbox")
    return {it.index: it.sandbox for it in tasks if not states or it.sandbox.state in states}


def exit_with(sandbox, code, **details):
    return report(sandbox, "exited", exit_code=code, reason="Error" if code else "Completed", **details)


def skip_backoff():
    now = timezone.now()
    Task.objects.exclude(retry_at=None).update(retry_at=now)
    Job.objects.exclude(retry_at=None).update(retry_at=now)
    Job.objects.update(due_at=now)


def new_job(api, name="j", *, project="default", cpu=1, sandbox=(), status=201, **fields):
    task = {"command": ["work"], "requests": {"cpu": cpu}, **dict(sandbox)}
    body = {"name": name, "project": project, "sandbox": task, "completion_mode": "Indexed", **fields}
    answer = api.post("/api/v1/jobs/", body)
    assert answer.status_code == status, answer.text
    return answer.json()
