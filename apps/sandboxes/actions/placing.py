"""What a scheduler decides. The caller holds the rows' locks, and has checked the fit."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.utils import timezone

from apps.common import metrics
from apps.nodes.models import Node
from apps.sandboxes import sources
from apps.sandboxes.actions import changes, pausing, sleeping, volumes
from apps.sandboxes.models import Event, PriorityClass, Sandbox, TemplateVersion
from apps.sandboxes.states import State
from cubespec.reasons import Reason

WAITING_EVENTS: dict[str, str] = {
    Reason.UNSCHEDULABLE: Event.Type.WARNING,
    Reason.PREEMPTING: Event.Type.NORMAL,
    Reason.THROTTLED: Event.Type.NORMAL,
    Reason.CPU_SATURATED: Event.Type.NORMAL,
    Reason.OUTSIDE_SCHEDULER: Event.Type.NORMAL,
    Reason.BUILDING_TEMPLATE: Event.Type.NORMAL,
    Reason.MISSING_CONFIGURATION: Event.Type.WARNING,
    Reason.BUILD_FAILED: Event.Type.WARNING,
    sources.PULL_FAILED: Event.Type.WARNING,
}


@dataclass(frozen=True)
class Wait:
    """Why a sandbox is still pending."""

    reason: str
    message: str
    suggestion: str = ""
    nominated_node: str = ""

    def __str__(self) -> str:
        return self.message + (f" Suggestion: {self.suggestion}" if self.suggestion else "")

    @classmethod
    def of(cls, sandbox: Sandbox) -> "Wait":
        return cls(sandbox.reason, sandbox.message, sandbox.suggestion, sandbox.nominated_node)

    @classmethod
    def for_template(cls, version: TemplateVersion) -> "Wait":
        if version.reason:  # It stays while a pull is tried again.
            return cls(version.reason, f"Template {version} could not be built. {version.message}")
        return cls(
            Reason.BUILDING_TEMPLATE,
            f"Template {version} is being built.",
            f"cubeweb logs template/{version.template} -f",
        )


def bind(bindings: Sequence[tuple[Sandbox, Node]], by: str = "") -> None:
    now = timezone.now()
    fields = [
        {
            "node": node,
            "placed_at": now,
            "generation": sandbox.generation + 1,
            "reason": Reason.SCHEDULED,
            "message": "",
        }
        for sandbox, node in bindings
    ]
    changes.move_all([sandbox for sandbox, _ in bindings], State.STARTING, fields)
    volumes.bind_volumes(bindings)
    changes.note_all(
        (sandbox, Event.Type.NORMAL, Reason.SCHEDULED, f"Placed on {node} by {by or sandbox.scheduler_name}.")
        for sandbox, node in bindings
    )


def keep_waiting(waits: Sequence[tuple[Sandbox, Wait]]) -> None:
    """A sandbox keeps only the newest event of each waiting reason, however long it waits."""
    changes.write([sandbox for sandbox, _ in waits], [vars(wait) for _, wait in waits])
    for reason in {wait.reason for _, wait in waits}:
        repeated = [sandbox for sandbox, wait in waits if wait.reason == reason]
        Event.objects.filter(sandbox__in=repeated, reason=reason).delete()
    changes.note_all((sandbox, WAITING_EVENTS[it.reason], it.reason, str(it)) for sandbox, it in waits)


def preempt(preemptor: Sandbox, victims: Sequence[Sandbox], node: str) -> None:
    """Events name a sandbox only to its own project."""
    ruthless = PriorityClass.objects.filter(
        name=preemptor.priority_class, terminate_if_pause_fails=True
    ).exists()
    for victim in victims:
        whom = preemptor.name if victim.project_id == preemptor.project_id else "a sandbox of another project"
        if victim.idle_since and victim.state == State.RUNNING:
            sleeping.put_to_sleep(victim, f", and gave its room on {node} to {whom}")
            continue
        message = f"Preempted on {node} for {whom}, whose priority is {preemptor.priority}."
        pausing.evict(victim, Reason.PREEMPTED, message, or_terminate=ruthless)
        metrics.count("preemptions")
    own = [victim.name for victim in victims if victim.project_id == preemptor.project_id]
    others = [f"{len(victims) - len(own)} of other projects"] if len(own) < len(victims) else []
    if victims:
        changes.note(preemptor, Reason.EVICTED, f"Made room on {node} by evicting {', '.join(own + others)}.")


def end_nominations(sandboxes: Sequence[Sandbox]) -> None:
    changes.write(sandboxes, [{"nominated_node": ""}] * len(sandboxes))
