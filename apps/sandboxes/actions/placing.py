"""What a scheduler decides. The caller holds the rows' locks, and has checked the fit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from django.utils import timezone

from apps.common import metrics
from apps.nodes.models import Node
from apps.sandboxes import sources
from apps.sandboxes.actions import changes, pausing, sleeping, volumes
from apps.sandboxes.models import Event, PriorityClass, Sandbox, TemplateVersion
from apps.sandboxes.states import State
from cubespec.reasons import MADE_ROOM, Reason

REPLACED_WITHIN = timedelta(minutes=10)  # Longer than a job's longest back-off.
POSITION = re.compile(r"; \w+ (?:is|are) ahead of it")
WAITING_EVENTS: dict[str, str] = {
    Reason.UNSCHEDULABLE: Event.Type.WARNING,
    Reason.PREEMPTING: Event.Type.NORMAL,
    Reason.WAITING_FOR_GANG: Event.Type.NORMAL,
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

    def with_position(self, clause: str, ahead: int) -> "Wait":
        """Say after its first clause how many are ahead of it."""
        position = f"{ahead} are" if ahead > 1 else "1 is" if ahead else "none is"
        return replace(self, message=self.message.replace(clause, f"{clause}; {position} ahead of it", 1))

    def without_position(self) -> "Wait":
        return replace(self, message=POSITION.sub("", self.message, 1))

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


def _why_evicted(preemptor: Sandbox, victim: Sandbox, whom: str, reason: str) -> str:
    messages: dict[str, str] = {
        Reason.RECLAIMED: f"It had borrowed its room on {victim.node}, and gave it to {whom}.",
        Reason.TIME_SLICE_ENDED: f"Its time slice ended, and it gave its room on {victim.node} to {whom}.",
        Reason.WITH_ITS_GANG: f"A member of its gang gave its room to {whom}.",
    }
    priority = f"Preempted on {victim.node} for {whom}, whose priority is {preemptor.priority}."
    return messages.get(reason, priority)


def move_to(sandbox: Sandbox, node: str, why: str) -> None:
    """Pause it, and hold room for it on the other node meanwhile."""
    pausing.displace(sandbox, Reason.MOVED, f"Moved from {sandbox.node} to {node}, {why}.")
    hold_room(sandbox, node)
    metrics.count("moves")


def hold_room(sandbox: Sandbox, node: str) -> None:
    """For one that is leaving its node, or for its replacement."""
    changes.write([sandbox], [{"nominated_node": node}])


def take_over_room(replacement: Sandbox) -> None:
    """Nominate a new sandbox for the node that a drain chose when it evicted another of the same owner."""
    evicted = Sandbox.objects.filter(nominated_node__gt="", state_after_teardown=State.FAILED).order_by()
    # With the owner among the conditions, the database would read all of a job's sandboxes.
    found = evicted.values_list("pk", "project", "owner")
    ids = [key for key, *owner in found if owner == [replacement.project_id, replacement.owner]]
    # The owner may hold nodes' locks already, so waiting for a sandbox's could deadlock.
    rows = evicted.filter(pk__in=ids).select_for_update(skip_locked=True, no_key=True)
    recent = [it for it in rows if not it.ended_at or timezone.now() - it.ended_at < REPLACED_WITHIN]
    if earlier := min(recent, key=lambda it: (it.name != replacement.name, it.created_at), default=None):
        replacement.nominated_node = earlier.nominated_node
        end_nominations([earlier])


def preempt(
    preemptor: Sandbox,
    victims: Sequence[Sandbox],
    node: str,
    grounds: Mapping[str, str] | None = None,
    destinations: Mapping[str, str] | None = None,
) -> None:
    """Events name a sandbox only to its own project. The last two are by victim, as the engine gives them."""
    ruthless = PriorityClass.objects.filter(
        name=preemptor.priority_class, terminate_if_pause_fails=True
    ).exists()
    grounds, now = grounds or {}, timezone.now()
    had_their_turn = {it.gang or it.pk for it in victims if grounds.get(it.pk) == Reason.TIME_SLICE_ENDED}
    for victim in victims:
        whom = preemptor.name if victim.project_id == preemptor.project_id else "a sandbox of another project"
        victim.gives_way_to = preemptor.name if victim.project_id == preemptor.project_id else ""
        reason = grounds.get(victim.pk, Reason.PREEMPTED)
        if victim.idle_since and victim.state == State.RUNNING:
            sleeping.put_to_sleep(victim, f", and gave its room on {victim.node} to {whom}")
        elif destinations and victim.pk in destinations:
            move_to(victim, destinations[victim.pk], f"to make room for {whom}")
        else:
            reason = reason if reason in MADE_ROOM else Reason.PREEMPTED
            if (victim.gang or victim.pk) in had_their_turn:
                changes.write([victim], [{"queued_as_of": now}])
            message = _why_evicted(preemptor, victim, whom, reason)
            pausing.evict(victim, reason, message, or_terminate=ruthless and reason == Reason.PREEMPTED)
            metrics.count("preemptions")
    own = [victim.name for victim in victims if victim.project_id == preemptor.project_id]
    others = [f"{len(victims) - len(own)} of other projects"] if len(own) < len(victims) else []
    if victims:
        changes.note(preemptor, Reason.EVICTED, f"Made room on {node} by evicting {', '.join(own + others)}.")


def end_nominations(sandboxes: Sequence[Sandbox]) -> None:
    changes.write(sandboxes, [{"nominated_node": ""}] * len(sandboxes))
