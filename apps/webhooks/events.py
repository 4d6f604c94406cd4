"""Turns changes into deliveries, for the webhooks that ask for them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from django.utils import timezone

from apps.common import hints, live
from apps.jobs.models import Job
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.webhooks.models import Delivery, Webhook
from cubespec.reasons import MADE_ROOM, Reason

SEND_TASK, QUEUE = "webhooks.send", "builds"
SANDBOX_FIELDS = "id name labels owner state reason message exit_code restarts run_seconds"
JOB_FIELDS = "name labels state succeeded failed completions start_time finished_at"
EVICTIONS = (Reason.TAINTED, Reason.DRAINED, Reason.NODE_PRESSURE)
ON_ENTERING: dict[str, str] = {
    State.SUCCEEDED: "sandbox.succeeded",
    State.FAILED: "sandbox.failed",
    State.RESTARTING: "sandbox.restarted",
    State.PAUSED: "sandbox.paused",
    State.DELETED: "sandbox.deleted",
}

Data = dict[str, Any]


def queue(wanted: Sequence[tuple[Webhook, str, Data]]) -> list[Delivery]:
    now = timezone.now().isoformat()
    made = Delivery.objects.bulk_create(
        Delivery(webhook=webhook, event=event, payload={"type": event, "timestamp": now, "data": data})
        for webhook, event, data in wanted
    )
    if made:
        wake()
    return made


def wake() -> None:
    hints.send_unless_queued(SEND_TASK, QUEUE)
    live.touch("delivery")


def _publish(happened: Sequence[tuple[Any, str]], describe: Callable[[Any], Data]) -> None:
    """Each is an object and the name of an event."""
    webhooks = Webhook.objects.filter(project__in={it.project_id for it, _ in happened})
    queue(
        [
            (webhook, event, describe(subject))
            for webhook in webhooks.only("project", "events", "selector")
            for subject, event in happened
            if webhook.project_id == subject.project_id
            and event in webhook.events
            and webhook.selector.items() <= subject.labels.items()
        ]
    )


def _fields(row: Sandbox | Job, names: str) -> Data:
    values = {name: getattr(row, name) for name in names.split()}
    times = {name: it.isoformat() for name, it in values.items() if hasattr(it, "isoformat")}
    return {"project": row.project.name, **values, **times}


def _event_of(sandbox: Sandbox, previous: str, was_saved: bool) -> str | None:
    if (previous, sandbox.state) == (State.STARTING, State.RUNNING):
        return "sandbox.resumed" if was_saved and sandbox.pauses else "sandbox.started"
    if previous == State.RUNNING and sandbox.state in (State.PAUSING, State.TERMINATING):
        evicted = "sandbox.evicted" if sandbox.reason in EVICTIONS else None
        return "sandbox.preempted" if sandbox.reason in MADE_ROOM else evicted
    return ON_ENTERING.get(sandbox.state)


def sandboxes_moved(sandboxes: Sequence[Sandbox], previous: str, saved: Collection[str], **_: object) -> None:
    """A binding is no event, and so costs no query."""
    _publish(
        [(it, event) for it in sandboxes if (event := _event_of(it, previous, it.pk in saved))],
        lambda it: _fields(it, SANDBOX_FIELDS) | {"node": it.node and it.node.name},
    )


def job_finished(job: Job, **_: object) -> None:
    ending = next(it for it in job.conditions if it["type"] == job.state)
    why = {"reason": ending["reason"], "message": ending["message"]}
    event = "job.completed" if job.state == Job.State.COMPLETE else "job.failed"
    _publish([(job, event)], lambda it: _fields(it, JOB_FIELDS) | why)
