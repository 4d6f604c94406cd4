"""Deletes, pauses, resumes or labels many sandboxes, a batch in each transaction."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from django.db import transaction

from apps.accounts.actors import Actor
from apps.accounts.audit import audit_all
from apps.common.errors import Missing, Refusal
from apps.sandboxes.actions import changes, requests
from apps.sandboxes.models import Event, Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from cubespec.reasons import Reason


class Result(NamedTuple):
    sandbox: Sandbox
    refusal: Refusal | None = None


Action = Callable[[Actor, Sandbox], Sandbox]


def _tried(action: Action, actor: Actor, sandbox: Sandbox) -> Result:
    try:
        return Result(action(actor, sandbox))
    except Refusal as refusal:
        return Result(sandbox, refusal)


def one_by_one(action: Action, actor: Actor, sandbox_ids: Sequence[str]) -> list[Result]:
    """Those that have been deleted meanwhile are left out."""
    rows = Sandbox.objects.filter(changes.NOT_DELETED, pk__in=sandbox_ids).select_related("project")
    results = (_tried(action, actor, it) for it in rows)
    return [it for it in results if not isinstance(it.refusal, Missing)]


def delete(
    actor: Actor, sandbox_ids: Sequence[str], *, force: bool, grace_period: float | None
) -> list[Result]:
    """Those that hold no room need no node, and go together. The caller has checked the actor's role."""
    message, by_state = f"Deleted by {actor.name}.", defaultdict(list)
    with transaction.atomic():
        for sandbox in changes.lock_many(sandbox_ids):
            by_state[sandbox.state].append(sandbox)
        by_state.pop(State.DELETED, None)
        placed = [it.pk for state in HOLDING_ROOM for it in by_state.pop(state, ())]
        gone = [it for alike in by_state.values() for it in alike]
        changes.note_all((it, Event.Type.NORMAL, Reason.DELETED, message) for it in gone)
        for alike in by_state.values():
            changes.move_all(
                alike, State.DELETED, [{"reason": Reason.DELETED, "message": message}] * len(alike)
            )
        audit_all(actor, "delete", gone, force=force)

    def delete_one(actor: Actor, sandbox: Sandbox) -> Sandbox:
        return requests.delete_sandbox(actor, sandbox, force=force, grace_period=grace_period)

    return [*map(Result, gone), *one_by_one(delete_one, actor, placed)]
